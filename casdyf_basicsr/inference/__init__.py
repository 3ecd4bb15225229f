"""Running a trained network on whole images of any size."""

from .arrays import dehaze
from .restorer import Restorer

__all__ = ["Restorer", "dehaze"]
