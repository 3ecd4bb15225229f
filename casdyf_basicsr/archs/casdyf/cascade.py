"""Dynamic feature segmentation (DFS): a cascade of filters cuts a feature map into branches (paper, section III-B)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...utils.precision import in_float32
from .layers import conv2d

BRANCHES = 8
MakeRefiner = Callable[[int, int], nn.Sequential]  # from a branch's channels and the number of branches


class KernelPredictor(nn.Module):
    """Equation 1, K = softmax(BN(W(GAP(X)))): predicts a 3×3 kernel for each image and channel, as N×C×9."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, 9 * channels, 1, bias=False)
        self.norm = nn.BatchNorm1d(9 * channels)
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        with in_float32(x.device):  # `norm` magnifies the small differences between the images' means
            pooled = x.mean((2, 3), keepdim=True, dtype=self.conv.weight.dtype)
            return self.norm(self.conv(pooled).flatten(1)).unflatten(1, (-1, 9)).softmax(2)


def dynamic_filter(x: Tensor, kernels: Tensor) -> Tensor:
    """Equation 2, Y = K ∗ X: filter each channel of each image with its own kernel, with reflection padding."""
    padded, (height, width) = F.pad(x, (1, 1, 1, 1), mode="reflect"), x.shape[2:]
    shifted = [padded[:, :, row : row + height, column : column + width] for row in range(3) for column in range(3)]
    terms = (pixels * tap for pixels, tap in zip(shifted, kernels[..., None, None].unbind(2), strict=True))
    return sum(terms, next(terms))


class SegmentationUnit(nn.Module):
    """Splits X into a branch and the next X. A subclass says how to find the low band Y."""

    def __init__(self, channels: int, branch_width: int) -> None:
        super().__init__()
        self.low_norm = nn.BatchNorm2d(channels)
        self.to_branch = conv2d(channels, branch_width, 1)
        self.high_norm = nn.BatchNorm2d(channels)
        self.to_next = conv2d(channels, channels - branch_width, 3)

    def low_pass(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        low = self.low_pass(x)
        branch = self.to_branch(F.leaky_relu(self.low_norm(low)))  # equation 3, up to its RMB
        return branch, self.to_next(F.leaky_relu(self.high_norm(x - low)))  # equation 5


class DFSUnit(SegmentationUnit):
    """The paper's unit: its low band is X filtered by kernels that are predicted from X."""

    def __init__(self, channels: int, branch_width: int) -> None:
        super().__init__(channels, branch_width)
        self.kernels = KernelPredictor(channels)

    def low_pass(self, x: Tensor) -> Tensor:
        return dynamic_filter(x, self.kernels(x))


class Cascade(nn.Module):
    """Equation 6: seven units give seven branches to refine, and what remains is the eighth."""

    branches = BRANCHES

    def __init__(self, channels: int, make_refiner: MakeRefiner, unit: type[SegmentationUnit] = DFSUnit) -> None:
        super().__init__()
        width = channels // BRANCHES
        self.splits = nn.ModuleList(unit(channels - stage * width, width) for stage in range(BRANCHES - 1))
        self.refine = make_refiner(width, BRANCHES - 1)

    def forward(self, x: Tensor) -> Tensor:
        branches = []
        for unit in self.splits:
            branch, x = unit(x)
            branches.append(branch)
        refined = self.refine(torch.cat(branches, 1))  # equation 3's RMB
        return torch.cat([refined, x], 1)  # equation 4: the last branch is the last X
