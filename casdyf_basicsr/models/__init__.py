"""DehazeModel, its parts, and MeanTeacherModel."""

import basicsr  # noqa: F401  (first, since importing it registers DehazeModel, which imports it in turn)

from .dehaze_model import DehazeModel
from .mean_teacher_model import MeanTeacherModel

__all__ = ["DehazeModel", "MeanTeacherModel"]
