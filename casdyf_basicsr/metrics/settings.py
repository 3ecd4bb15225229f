"""What can be set on validation and tests."""

from typing import Any

from pydantic import Field, PositiveInt

from ..utils.checked import Checked

DEFAULT_METRICS: dict[str, Any] = {
    "psnr": {"type": "calculate_dehaze_psnr"},
    "ssim": {"type": "calculate_dehaze_ssim"},
    "ssim_paper": {"type": "calculate_dehaze_ssim", "variant": "paper"},
}


class ValidationSettings(Checked):
    val_freq: PositiveInt = 5000
    """Steps between validations. The end of a run is always validated."""
    save_img: bool = False
    """Save the results as PNG."""
    max_saved_images: PositiveInt = 8
    """In training, how many of each set are saved each time. A test saves all."""
    suffix: str | None = Field(default=None, pattern=r"^[^/\\]*$")
    """Added to the names of saved images."""
    pbar: bool = False
    """Show a progress bar."""
    metrics: dict[str, dict[str, Any] | None] = DEFAULT_METRICS
    """Names, each with a registered `type`, its arguments and optionally `better: lower`; `~` drops an inherited one.
    The first metric of the first set picks `net_g_best.pth`."""
