"""Metrics, and the one way in which validation, `casdyf test` and `casdyf compare` apply them (docs/metrics.md)."""

import pkgutil
from importlib import import_module

from .fidelity import calculate_dehaze_ciede2000, calculate_dehaze_psnr, calculate_dehaze_ssim
from .real_haze import calculate_dehaze_crushed, calculate_dehaze_fade
from .registry import METRICS

# Importing a file registers its metrics, so a new one needs no line here.
_SLOW_TO_IMPORT = ("choosing", "detection", "settings")  # and they hold no function for BasicSR's registry
for _module in pkgutil.iter_modules(__path__):
    if _module.name not in _SLOW_TO_IMPORT:
        import_module(f"{__name__}.{_module.name}")

__all__ = [
    "METRICS",
    "calculate_dehaze_ciede2000",
    "calculate_dehaze_crushed",
    "calculate_dehaze_fade",
    "calculate_dehaze_psnr",
    "calculate_dehaze_ssim",
]
