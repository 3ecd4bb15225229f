"""Metrics, and the one way in which validation, `casdyf test` and `casdyf compare` apply them (docs/metrics.md)."""

from .fidelity import calculate_dehaze_ciede2000, calculate_dehaze_psnr, calculate_dehaze_ssim
from .real_haze import calculate_dehaze_crushed, calculate_dehaze_fade

METRICS = (
    calculate_dehaze_psnr,
    calculate_dehaze_ssim,
    calculate_dehaze_ciede2000,
    calculate_dehaze_fade,
    calculate_dehaze_crushed,
)

__all__ = [
    "METRICS",
    "calculate_dehaze_ciede2000",
    "calculate_dehaze_crushed",
    "calculate_dehaze_fade",
    "calculate_dehaze_psnr",
    "calculate_dehaze_ssim",
]
