"""Losses."""

from .frequency_loss import MultiScaleFrequencyLoss

__all__ = ["MultiScaleFrequencyLoss"]
