"""DehazeModel and its parts."""

import basicsr  # noqa: F401  (first, since importing it registers DehazeModel, which imports it in turn)

from .dehaze_model import DehazeModel

__all__ = ["DehazeModel"]
