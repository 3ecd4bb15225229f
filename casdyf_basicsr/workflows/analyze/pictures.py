"""The paper's Figures 8 and 9, and the cascade's branches."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from ...archs import CasDyFNet
from ...archs.casdyf.rmb import DILATIONS, ResidualMultiscaleBlock
from ...images import to_array
from ...inference import Restorer
from .. import figures

FIELD_SIDE = 192
_FREQUENCIES = 96
_EDGE = 20  # left out of a branch's picture, since the zero padding outshines the rest
_CLASSIC_KERNELS = {"average": np.full((3, 3), 1 / 9), "Laplacian": np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])}


def receptive_field(network: nn.Module, images: Sequence[Tensor]) -> np.ndarray:
    """How much each input pixel moves the centre of the result, less what the skip from input to output passes on."""
    total = torch.zeros(FIELD_SIDE, FIELD_SIDE)
    for image in images:
        hazy = F.interpolate(image[None], (FIELD_SIDE, FIELD_SIDE), mode="area").requires_grad_()
        with ops.full_float32():
            centre = (network(hazy) - hazy)[0, :, FIELD_SIDE // 2, FIELD_SIDE // 2]
        total += torch.autograd.grad(centre.sum(), hazy)[0][0].abs().sum(0)
    return (total / total.max()).numpy()


def draw_receptive_fields(networks: Mapping[str, nn.Module], images: Sequence[Tensor]) -> Figure:
    figure, axes = figures.grid(1, len(networks), (4, 3.5))
    for axis, (name, network) in zip(axes[0], networks.items(), strict=True):
        field = receptive_field(network, images).clip(1e-5)
        drawn = figures.show(axis, field, textwrap.fill(name, 44), cmap="magma", norm=LogNorm(1e-5, 1))
    figure.colorbar(drawn, ax=axes[0], label="share of the largest gradient")
    return figure


def frequency_response(kernels: np.ndarray, dilation: int) -> np.ndarray:
    """The magnitude for each of …×3×3 `kernels`, with frequency 0 at the centre."""
    spread = np.zeros((*kernels.shape[:-2], 2 * dilation + 1, 2 * dilation + 1))
    spread[..., ::dilation, ::dilation] = kernels
    return np.abs(np.fft.fftshift(np.fft.fft2(spread, (_FREQUENCIES, _FREQUENCIES)), (-2, -1)))


def draw_frequency_responses(network: nn.Module) -> Figure:
    """The paper's two classic kernels at the RMB's dilations; then the first RMB's own kernels, if there is one."""
    rows = {name: [frequency_response(kernel, d) for d in DILATIONS] for name, kernel in _CLASSIC_KERNELS.items()}
    rmb = next((module for module in network.modules() if isinstance(module, ResidualMultiscaleBlock)), None)
    if rmb is not None:
        weights = [tensor.detach().numpy() for name, tensor in rmb.convs.named_parameters() if "weight" in name]
        rows["first RMB"] = [frequency_response(w, d).mean((0, 1)) for w, d in zip(weights, DILATIONS, strict=True)]
    figure, axes = figures.grid(len(rows), len(DILATIONS) + 2)
    titles = [*(f"dilation {dilation}" for dilation in DILATIONS), "in series", "in parallel"]
    for row, (name, responses) in zip(axes, rows.items(), strict=True):
        combined = [np.prod(responses, 0), np.sum(responses, 0)]
        for axis, response, title in zip(row, [*responses, *combined], titles, strict=True):
            figures.show(axis, response, f"{name}, {title}", cmap="viridis", vmin=0)
    return figure


def draw_branches(network: CasDyFNet, hazy: Tensor) -> Figure:
    """For each encoder block, each branch's strongest pattern: its first principal component over the channels."""
    patterns: list[list[np.ndarray]] = []

    def keep(module: nn.Module, _: object, branches: Tensor) -> None:
        patterns.append([_principal_component(x) for x in branches[0].chunk(module.branches)])  # type: ignore[arg-type]

    hooks = [
        module.register_forward_hook(keep)
        for name, module in network.encoders.named_modules()
        if name.endswith(".branching")
    ]
    result = Restorer(network, exact=True)(hazy[None])[0]
    for hook in hooks:
        hook.remove()
    aspect = min(hazy.shape[1] / hazy.shape[2], 3)
    figure, axes = figures.grid(len(patterns), len(patterns[0]) + 1, (2.2, 2.2 * aspect + 0.4))
    figures.show(axes[0, 0], to_array(hazy), "hazy")
    figures.show(axes[1, 0], to_array(result), "dehazed")
    for row, level, scale in zip(axes, patterns, ("full", "half", "quarter"), strict=True):
        for number, (axis, pattern) in enumerate(zip(row[1:], level, strict=True), 1):
            limit = np.percentile(np.abs(pattern), 99)
            figures.show(axis, pattern, f"{scale} size, branch {number}", cmap="RdBu_r", vmin=-limit, vmax=limit)
    return figure


def _principal_component(branch: Tensor) -> np.ndarray:
    rows, columns = (min(_EDGE, side // 4) for side in branch.shape[1:])
    branch = branch[:, rows : -rows or None, columns : -columns or None]
    centred = branch.flatten(1) - branch.mean((1, 2))[:, None]
    direction = torch.linalg.eigh(centred @ centred.T).eigenvectors[:, -1]
    return (direction @ centred).view(branch.shape[1:]).numpy()
