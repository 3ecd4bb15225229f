"""Progressive fusion of the branches (paper, section III-D)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from .layers import Conv, Mlp, PooledConv


def neighbours(branches: int) -> list[tuple[int, int, int]]:
    """The three branches that each branch is fused from, in the order in which they are joined."""
    last = branches - 1
    return [(0, 1, 2), *((i, i - 1, i + 1) for i in range(1, last)), (last, last - 1, last - 2)]


class LocalFusion(nn.Module):
    """Equation 7: each branch gains a mixture of itself and two neighbours, chosen for each image.

    All the mixtures and their residuals are one C×C matrix, which folds into the first convolution of `merge`.
    """

    picks: Tensor

    def __init__(self, channels: int, branches: int) -> None:
        super().__init__()
        self.branches, self.width = branches, channels // branches
        self.logits = nn.Conv1d(3 * channels, 3 * channels * self.width, 1, groups=branches)
        self.smooth = nn.Conv1d(branches, branches, 3, padding=1, groups=branches)
        self.merge = Mlp(channels, 2 * channels, channels)
        picks = torch.eye(branches)[torch.tensor(neighbours(branches))]
        self.register_buffer("picks", picks, persistent=False)

    def forward(self, branches: Tensor, residual: Tensor) -> Tensor:
        pooled = ops.mean(branches)
        with ops.unrounded(pooled):
            expand = self.merge.expand.weight.flatten(1)
            weight = (expand + expand @ self.mixture(pooled))[..., None, None]
        return ops.local(lambda x, residual: self.merge(x, residual, weight), branches, residual)

    def mixture(self, pooled: Tensor) -> Tensor:
        """N×C×C, output channels first."""
        n, k = self.branches, self.width
        assert self.logits.bias is not None
        joined = torch.einsum("itj,bjc->bitc", self.picks, pooled.view(-1, n, k)).flatten(2)
        logits = torch.einsum("ivg,big->biv", self.logits.weight.view(n, -1, 3 * k), joined)
        logits = self.smooth(logits + self.logits.bias.view(n, -1))
        shares = logits.view(-1, n, 3 * k, k).softmax(2).view(-1, n, 3, k, k)
        return torch.einsum("bitco,itj->biojc", shares, self.picks).reshape(-1, n * k, n * k)


class GlobalFusion(nn.Module):
    """Spatial, channel and pixel attention side by side. The two per-channel gates fold into `combine`'s weight."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.value = Conv(channels, channels, 1)
        self.value_filter = nn.Conv2d(channels, channels, 3, groups=channels)
        self.value_gate = PooledConv(channels, channels)
        self.channel_hidden = PooledConv(channels, channels)
        self.channel_gate = PooledConv(channels, channels)
        self.pixel_gate = Mlp(channels, channels // 8, 1, "lrelu")
        self.combine = Mlp(3 * channels, 4 * channels, channels, "lrelu")
        self.merge = Mlp(channels, 2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        normed = ops.local(self.norm, x)
        pooled = ops.mean(normed)
        with ops.unrounded(pooled):
            value_gate = self.value_gate(pooled).sigmoid()
            channel_gate = self.channel_gate(F.leaky_relu(self.channel_hidden(pooled))).sigmoid()
            gates = torch.cat([value_gate, channel_gate, torch.ones_like(pooled)], 1)
            weight = self.combine.expand.weight * gates[:, None, :, None, None]
        kernels = self.value_filter.weight.view(1, -1, 9).expand(x.shape[0], -1, -1)

        def attend(x: Tensor, normed: Tensor) -> Tensor:
            spatial = ops.filter_reflect(self.value(normed), kernels, self.value_filter.bias)
            pixel = normed * self.pixel_gate(normed).sigmoid()
            return self.merge(self.combine([spatial, normed, pixel], x, weight), residual=x)

        return ops.local(attend, x, normed, reach=1)
