"""Making haze from clear photos, by the scattering model: hazy = clear · t + A · (1 − t), with t = exp(−β · depth)."""

from .realistic import realistic_pair
from .scenes import Scene, prepare_scene
from .simple import random_depth, simple_haze

__all__ = ["Scene", "prepare_scene", "random_depth", "realistic_pair", "simple_haze"]
