"""Metrics."""

from .fidelity import calculate_dehaze_psnr, calculate_dehaze_ssim

METRICS = (calculate_dehaze_psnr, calculate_dehaze_ssim)

__all__ = ["METRICS", "calculate_dehaze_psnr", "calculate_dehaze_ssim"]
