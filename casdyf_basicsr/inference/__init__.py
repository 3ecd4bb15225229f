"""Running a trained network on whole images of any size, and on videos."""

# ruff: noqa: F401
from .dehazer import Dehazer, dehaze
from .frames import FrameDehazer
from .restorer import Restorer
