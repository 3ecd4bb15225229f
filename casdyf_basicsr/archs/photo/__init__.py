"""The network for real photos: it estimates the haze on a small copy, and removes it at full size."""

from .network import CasDyFPhoto

__all__ = ["CasDyFPhoto"]
