"""The paper's loss (equation 8)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .term import at_size_of


class MultiScaleFrequencyLoss(nn.Module):
    """L1 on the pixels plus `frequency_weight` × L1 on the spectrum, summed over a network's outputs."""

    all_scales = True  # `pred` is the list of the network's scales
    graphs = True  # it never waits for the GPU, so a CUDA graph can capture it

    def __init__(self, loss_weight: float = 1.0, frequency_weight: float = 0.1) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.frequency_weight = frequency_weight

    def forward(self, pred: Tensor | Sequence[Tensor], target: Tensor) -> Tensor:
        outputs = [pred] if isinstance(pred, Tensor) else pred
        return self.loss_weight * torch.stack([self._at_one_scale(output, target) for output in outputs]).sum()

    def _at_one_scale(self, output: Tensor, target: Tensor) -> Tensor:
        error = (output - at_size_of(output, target)).to(torch.promote_types(target.dtype, torch.float32))
        # The FFT is linear, so one transform of the error serves. Real and imaginary parts count as separate numbers.
        spectrum = torch.view_as_real(torch.fft.fft2(error))
        return error.abs().mean() + self.frequency_weight * spectrum.abs().mean()
