"""Metrics."""

from .fidelity import calculate_dehaze_psnr, calculate_dehaze_ssim

__all__ = ["calculate_dehaze_psnr", "calculate_dehaze_ssim"]
