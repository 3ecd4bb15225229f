"""The network of the `photo` weights: it estimates the haze on a small copy, and removes it at full size."""

from .network import PhotoNet

__all__ = ["PhotoNet"]
