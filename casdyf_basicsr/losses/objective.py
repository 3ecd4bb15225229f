"""What a run minimises: the sum of its loss terms."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..utils.registries import arguments_of, lookup
from .frequency_loss import MultiScaleFrequencyLoss


class Objective(nn.Module):
    """Gives the value of each of `names`, the curves in the log. `graphs` says whether a CUDA graph can hold it."""

    def __init__(self, pixel: nn.Module) -> None:
        super().__init__()
        self.pixel, self.names = pixel, ["l_pix"]
        self.graphs = type(pixel) is MultiScaleFrequencyLoss

    def forward(self, outputs: list[Tensor], clear: Tensor, hazy: Tensor) -> list[Tensor]:
        """`outputs` ends with the result."""
        all_scales = isinstance(self.pixel, MultiScaleFrequencyLoss)
        return [self.pixel(outputs if all_scales else outputs[-1].float(), clear)]


def build_objective(sections: Mapping[str, Mapping[str, Any]]) -> Objective:
    """`sections` are those of `train` whose key ends in `_opt`."""
    section = sections["pixel_opt"]
    return Objective(lookup("LOSS", section.get("type"), "train.pixel_opt")(**arguments_of(section)))
