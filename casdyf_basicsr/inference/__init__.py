"""Running a trained network on whole images of any size."""

from .restorer import Restorer, dehaze, pick_device

__all__ = ["Restorer", "dehaze", "pick_device"]
