"""What we add to BasicSR's own metrics: their directions, and a guard around NIQE."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..utils.errors import CasdyfError
from .registry import ShortName, describe_metric

NIQE = "calculate_niqe"
_NIQE_BLOCK = 96

describe_metric("calculate_psnr", better="higher")
describe_metric("calculate_psnr_pt", better="higher")
describe_metric("calculate_ssim", better="higher")
describe_metric("calculate_ssim_pt", better="higher")
describe_metric(NIQE, ShortName("niqe", label="NIQE"), better="lower")


def guarded_niqe(function: Callable[..., float], image: Any, arguments: dict[str, Any]) -> float:
    """Call BasicSR's NIQE. Refuse an image that is too small, and return NaN for one that is flat."""
    blocks = math.prod(max(side - 2 * arguments["crop_border"], 0) // _NIQE_BLOCK for side in image.shape[:2])
    if blocks < 2:
        raise CasdyfError(
            f"is too small for NIQE, which needs two blocks of {_NIQE_BLOCK}×{_NIQE_BLOCK}. Name other metrics, "
            "or switch it off with `niqe: ~` among them."
        )
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return function(img=image, **arguments)
    except np.linalg.LinAlgError:
        return math.nan
