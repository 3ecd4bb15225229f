"""Progressive fusion of the branches (paper, section III-D)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from .layers import Conv, Mlp, PooledConv, call


def neighbours(branches: int) -> list[tuple[int, int, int]]:
    """The three branches that each branch is fused from, in the order in which they are joined."""
    last = branches - 1
    return [(0, 1, 2), *((i, i - 1, i + 1) for i in range(1, last)), (last, last - 1, last - 2)]


class BranchLinear(nn.Conv1d):
    """A linear layer for each branch, from N×branches×ins to N×branches×outs."""

    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.view(self.groups, -1, x.shape[2])
        return torch.baddbmm(self.bias.view(self.groups, 1, -1), x.transpose(0, 1), weight.mT).transpose(0, 1)


class ReflectFilter(nn.Conv2d):
    """A depthwise 3×3 convolution with reflect padding."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.filter_reflect(x, self.weight.view(1, -1, 9), self.bias)


class LocalFusion(nn.Module):
    """Equation 7: each branch gains a mixture of itself and two neighbours, chosen for each image.

    All the mixtures and their residuals are one C×C matrix, which folds into the first convolution of `merge`.
    """

    picks: Tensor

    def __init__(self, channels: int, branches: int) -> None:
        super().__init__()
        self.branches, self.width = branches, channels // branches
        self.logits = BranchLinear(3 * channels, 3 * channels * self.width, 1, groups=branches)
        self.smooth = nn.Conv1d(branches, branches, 3, padding=1, groups=branches)
        self.merge = Mlp(channels, 2 * channels, channels)
        picks = torch.eye(branches)[torch.tensor(neighbours(branches))]
        self.register_buffer("picks", picks, persistent=False)

    def forward(self, branches: Tensor, residual: Tensor) -> Tensor:
        pooled = ops.mean(branches)
        with ops.unrounded(pooled):
            mixing = self.mixture(pooled)

        def fuse(x: Tensor, residual: Tensor) -> Tensor:
            return call(self.merge, x, mixing=mixing, residual=residual)

        return ops.local(fuse, branches, residual, reach=ops.reach(self.merge), into=residual)

    def mixture(self, pooled: Tensor) -> Tensor:
        """N×C×C with the residuals, output channels first."""
        n, k = self.branches, self.width
        joined = torch.einsum("itj,bjc->bitc", self.picks, pooled.view(-1, n, k)).flatten(2)
        shares = self.smooth(self.logits(joined)).reshape(-1, n, 3 * k, k).softmax(2).view(-1, n, 3, k, k)
        mixtures = torch.einsum("bitco,itj->biojc", shares, self.picks).reshape(-1, n * k, n * k)
        return mixtures + torch.eye(n * k, dtype=pooled.dtype, device=pooled.device)


class GlobalFusion(nn.Module):
    """Spatial, channel and pixel attention side by side. The two per-channel gates fold into `combine`'s weight."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.value = Conv(channels, channels, 1)
        self.value_filter = ReflectFilter(channels, channels, 3, groups=channels)
        self.value_gate = PooledConv(channels, channels)
        self.channel_hidden = PooledConv(channels, channels)
        self.channel_gate = PooledConv(channels, channels)
        self.pixel_gate = Mlp(channels, channels // 8, 1, "lrelu")
        self.combine = Mlp(3 * channels, 4 * channels, channels, "lrelu")
        self.merge = Mlp(channels, 2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        # With its statistics fixed, BatchNorm commutes with the mean, so strips need no whole map of its output.
        fixed = isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats and not norm.training
        normed = None if fixed else ops.normalise(x, norm)
        pooled = ops.mean(x if normed is None else normed)
        with ops.unrounded(pooled):
            pooled = norm(pooled[:, :, None, None]).flatten(1) if fixed else pooled
            value_gate = self.value_gate(pooled).sigmoid()
            channel_gate = self.channel_gate(F.leaky_relu(self.channel_hidden(pooled))).sigmoid()
            gates = torch.cat([value_gate, channel_gate, torch.ones_like(pooled)], 1)

        def attend(x: Tensor) -> Tensor:
            u = norm(x) if normed is None else normed
            spatial = call(self.value_filter, call(self.value, u))
            pixel = u * call(self.pixel_gate, u).sigmoid()
            return call(self.merge, call(self.combine, [spatial, u, pixel], mixing=gates, residual=x), residual=x)

        return ops.local(attend, x, reach=ops.reach(self), into=x)
