"""The benchmark's yardstick: CasDyF-Net as its authors arrange it, one layer and one branch at a time, with `unfold`.

Its tensors are separate, and named as in the authors' checkpoints. To read the network, see `archs/casdyf/`.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.archs.casdyf.authors import to_authors
from casdyf_basicsr.archs.casdyf.cascade import BRANCHES
from casdyf_basicsr.archs.casdyf.fusion import neighbours
from casdyf_basicsr.archs.casdyf.rmb import DILATIONS
from casdyf_basicsr.archs.padding import pad_to_multiple


class Yardstick(nn.Module):
    """A copy of `network` in the authors' arrangement."""

    def __init__(self, network: CasDyFNet) -> None:
        super().__init__()
        self.num_rmb = network.settings.num_rmb
        trained = to_authors(dict(network.named_parameters()))
        for name, tensor in to_authors(network.state_dict()).items():
            if name in trained:
                self.register_parameter(name.replace(".", "/"), nn.Parameter(tensor))
            else:
                self.register_buffer(name.replace(".", "/"), tensor)
        self.train(network.training)

    def forward(self, hazy: Tensor) -> Tensor | list[Tensor]:
        if self.training:
            return self._restore(hazy)
        return self._restore(pad_to_multiple(hazy, 8))[-1][:, :, : hazy.shape[2], : hazy.shape[3]]

    def _restore(self, x: Tensor) -> list[Tensor]:
        x2 = F.interpolate(x, scale_factor=0.5)
        x4 = F.interpolate(x2, scale_factor=0.5)
        e1 = self._block("Encoder/0", F.leaky_relu(self._conv("feat_extract/0/main/0", x)))
        e2 = self._block("Encoder/1", self._down("feat_extract/1", "SCM2", "FAM2", e1, x2))
        e3 = self._block("Encoder/2", self._down("feat_extract/2", "SCM1", "FAM1", e2, x4))
        d3 = self._block("Decoder/0", e3)
        d2 = self._block("Decoder/1", self._up("feat_extract/3", "Convs/0", d3, e2))
        d1 = self._block("Decoder/2", self._up("feat_extract/4", "Convs/1", d2, e1))
        return [
            x4 + self._conv("ConvsOut/0/main/0", d3),
            x2 + self._conv("ConvsOut/1/main/0", d2),
            x + self._conv("feat_extract/5/main/0", d1),
        ]

    def _down(self, down: str, side: str, join: str, x: Tensor, image: Tensor) -> Tensor:
        for layer in range(3):
            image = F.leaky_relu(self._conv(f"{side}/main/{layer}/main/0", image))
        image = F.instance_norm(self._conv(f"{side}/main/3/main/0", image), None, None, *self._affine(f"{side}/main/4"))
        x = F.leaky_relu(self._conv(f"{down}/main/0", x, stride=2))
        return self._conv(f"{join}/merge/main/0", torch.cat([x, image], 1))

    def _up(self, up: str, join: str, x: Tensor, skip: Tensor) -> Tensor:
        x = F.leaky_relu(F.conv_transpose2d(x, *self._affine(f"{up}/main/0"), stride=2, padding=1))
        return F.leaky_relu(self._conv(f"{join}/main/0", torch.cat([x, skip], 1)))

    def _block(self, at: str, m: Tensor) -> Tensor:
        mix = f"{at}/frequency_enlarge"
        m0 = m + self._mlp(f"{mix}/merge", self._conv(f"{mix}/conv1/0", m, 4) + self._conv(f"{mix}/conv2/0", m))
        x = m0
        branches = []
        for stage in range(BRANCHES - 1):
            branch, x = self._split(f"{at}/blocks/{stage}", x)
            branches.append(branch)
        branches.append(x)
        fused = [
            branches[i] + self._mixture(f"{at}/local/conv1/{i}", torch.cat([branches[j] for j in joined], 1))
            for i, joined in enumerate(neighbours(BRANCHES))
        ]
        m2 = m0 + self._mlp(f"{at}/merger", torch.cat(fused, 1))
        return m2 + self._mlp(f"{at}/merger2", m2 + self._attention(f"{at}/synthesizer/0", m2))

    def _split(self, at: str, x: Tensor) -> tuple[Tensor, Tensor]:
        batch, channels = x.shape[:2]
        logits = F.conv2d(F.adaptive_avg_pool2d(x, 1), getattr(self, f"{at}/low_pass_filter/conv/weight"))
        kernels = self._norm(f"{at}/low_pass_filter/bn", logits).view(batch, channels, 9, 1).softmax(2)
        patches = F.unfold(F.pad(x, (1, 1, 1, 1), mode="reflect"), 3).view(batch, channels, 9, -1)
        low = (patches * kernels).sum(2).view(x.shape)
        branch = self._conv(f"{at}/fe/2", F.leaky_relu_(self._norm(f"{at}/fe/0", low)))
        for rmb in range(self.num_rmb):
            branch = self._rmb(f"{at}/fe/{3 + rmb}", branch)
        return branch, self._conv(f"{at}/enlarger/2", F.leaky_relu_(self._norm(f"{at}/enlarger/0", x - low)))

    def _rmb(self, at: str, f: Tensor) -> Tensor:
        scales = [f]
        for index, dilation in enumerate(DILATIONS, 1):
            x = self._conv(f"{at}/conv{index}/0", scales[-1], dilation)
            scales.append(scales[-1] + F.prelu(x, getattr(self, f"{at}/conv{index}/1/weight")))
        return f + self._mlp(f"{at}/merge", torch.cat(scales, 1))

    def _mixture(self, at: str, joined: Tensor) -> Tensor:
        batch, channels, height, width = joined.shape
        logits = F.linear(joined.mean((2, 3)), *self._affine(f"{at}/fc"))
        logits = F.conv1d(logits[:, None], *self._affine(f"{at}/conv1d"), padding=1)
        shares = logits.view(batch, channels, -1).softmax(1)
        return (shares.transpose(1, 2) @ joined.flatten(2)).view(batch, -1, height, width)

    def _attention(self, at: str, m2: Tensor) -> Tensor:
        u = self._norm(f"{at}/norm", m2)
        pooled = F.adaptive_avg_pool2d(u, 1)
        value = F.pad(self._conv(f"{at}/Wv/0", u), (1, 1, 1, 1), mode="reflect")
        value = F.conv2d(value, *self._affine(f"{at}/Wv/1"), groups=u.shape[1])
        spatial = value * self._conv(f"{at}/Wg/1", pooled).sigmoid()
        channel = u * self._conv(f"{at}/ca/3", F.leaky_relu(self._conv(f"{at}/ca/1", pooled))).sigmoid()
        pixel = u * self._conv(f"{at}/pa/2", F.leaky_relu_(self._conv(f"{at}/pa/0", u))).sigmoid()
        hidden = self._conv(f"{at}/mlp/0", torch.cat([spatial, channel, pixel], 1))
        return self._conv(f"{at}/mlp/2", F.leaky_relu_(hidden))

    def _affine(self, at: str) -> tuple[Tensor, Tensor]:
        return getattr(self, f"{at}/weight"), getattr(self, f"{at}/bias")

    def _conv(self, at: str, x: Tensor, dilation: int = 1, stride: int = 1) -> Tensor:
        weight, bias = self._affine(at)
        return F.conv2d(x, weight, bias, stride, dilation * (weight.shape[-1] // 2), dilation)

    def _mlp(self, at: str, x: Tensor) -> Tensor:
        return self._conv(f"{at}/2", F.gelu(self._conv(f"{at}/0", x)))

    def _norm(self, at: str, x: Tensor) -> Tensor:
        running = getattr(self, f"{at}/running_mean"), getattr(self, f"{at}/running_var")
        return F.batch_norm(x, *running, *self._affine(at), training=self.training)
