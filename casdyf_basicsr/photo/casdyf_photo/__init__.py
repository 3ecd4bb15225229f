"""The network of the earlier `photo` weights. It is kept as it was, so that stored files give the same pictures."""

from .network import CasDyFPhoto

__all__ = ["CasDyFPhoto"]
