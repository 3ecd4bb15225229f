"""Running a trained network on whole images of any size, and on videos."""

from .dehazer import Dehazer, dehaze
from .frames import FrameDehazer
from .restorer import Restorer

__all__ = ["Dehazer", "FrameDehazer", "Restorer", "dehaze"]
