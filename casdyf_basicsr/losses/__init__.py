"""Losses."""

from .frequency_loss import MultiScaleFrequencyLoss
from .objective import Objective, build_objective

LOSSES = (MultiScaleFrequencyLoss,)

__all__ = ["LOSSES", "MultiScaleFrequencyLoss", "Objective", "build_objective"]
