"""SSIM (Wang et al., 2004) and MS-SSIM (Wang et al., 2003) as losses, computed by pytorch-msssim."""

from collections.abc import Callable

import pytorch_msssim
from torch import Tensor, nn

from ..utils.errors import CasdyfError
from ..utils.precision import in_float32


class _Dissimilarity(nn.Module):
    """What both losses share: the Gaussian window, and the check that it fits the images."""

    window: Tensor

    def __init__(self, loss_weight: float = 1.0, win_size: int = 11, win_sigma: float = 1.5) -> None:
        super().__init__()
        if not isinstance(win_size, int) or win_size < 3 or win_size % 2 == 0 or win_sigma <= 0:
            raise ValueError("win_size must be odd, from 3 up, and win_sigma above 0")
        self.loss_weight = loss_weight
        self.win_size = win_size
        window = pytorch_msssim.SSIM(win_size=win_size, win_sigma=win_sigma, channel=1).win
        self.register_buffer("window", window, persistent=False)  # or each call would copy it to the GPU

    def _one_minus(self, similarity: Callable[..., Tensor], pred: Tensor, target: Tensor, least_side: int) -> Tensor:
        if pred.ndim != 4 or min(pred.shape[2:]) < least_side:
            raise CasdyfError(
                f"{type(self).__name__} with win_size {self.win_size} needs images with sides of {least_side} or more, "
                f"not {'×'.join(map(str, pred.shape[1:]))}. Raise gt_size, or lower win_size."
            )
        with in_float32(pred.device):  # a variance is a small difference of large squares
            window = self.window.repeat(pred.shape[1], 1, 1, 1)
            return self.loss_weight * (1 - similarity(pred.to(target.dtype), target, data_range=1, win=window))


class SSIMLoss(_Dissimilarity):
    """1 − SSIM, with a Gaussian window."""

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(pytorch_msssim.ssim, pred, target, self.win_size)


class MSSSIMLoss(_Dissimilarity):
    """1 − MS-SSIM, over five scales. The window must fit the smallest, so the default needs sides of 161."""

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(pytorch_msssim.ms_ssim, pred, target, 16 * (self.win_size - 1) + 1)
