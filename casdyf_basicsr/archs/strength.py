"""What a strength means, for any network."""

from typing import Any

import torch
from torch import Tensor, nn

from .photo.resampling import enlarged
from .spec import Network

MOST_STRENGTH = 2.0


class WithStrength(nn.Module):
    """A network that takes the strength as a second input, a tensor of one value, and applies it as `dehaze` does."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network: Any = network

    def forward(self, hazy: Tensor, strength: Tensor) -> Tensor:
        strength = strength.clamp(0.0, MOST_STRENGTH)
        if not self.network.contract.estimates_haze:
            return torch.lerp(hazy, self.network(hazy).clamp(0.0, 1.0), strength)
        maps = enlarged(self.network.estimate(hazy), hazy)
        return self.network.remove(hazy, maps, strength)
