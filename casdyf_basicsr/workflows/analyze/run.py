"""Choosing the networks and images, and writing the figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import skimage.data
import torch
from torch import nn

from ... import weights
from ...archs import CasDyFNet
from ...config import check_options, read_options
from ...images import read_photo, shrink, to_tensor
from ...utils.files import refuse_to_replace, write_atomically
from .. import figures
from . import pictures

_LONGEST_SIDE = 1024


def open_networks(paths: Sequence[Path]) -> dict[str, nn.Module]:
    """Checkpoints, or training option files for untrained networks."""
    torch.manual_seed(0)
    networks: dict[str, nn.Module] = {} if paths else {"CasDyFNet (untrained)": CasDyFNet().eval()}
    for path in paths:
        if path.suffix in (".yml", ".yaml"):
            section = check_options(read_options(path), is_train=True)["network_g"]
            networks[f"{path} (untrained)"] = weights.build_network(section).eval()
        else:
            networks[str(path)] = weights.load_network(path)
    return networks


def write_figures(networks: Mapping[str, nn.Module], image: Path | None, out: Path, overwrite: bool) -> list[Path]:
    """Receptive fields are drawn for all `networks`, and the rest for the first."""
    targets = [out / f"{name}.png" for name in ("receptive_field", "frequency_response", "branches")]
    refuse_to_replace(targets, overwrite)
    samples = [skimage.data.coffee(), skimage.data.chelsea(), skimage.data.rocket(), skimage.data.astronaut()]
    images = [to_tensor(shrink(x, _LONGEST_SIDE)) for x in (samples if image is None else [read_photo(image).rgb])]
    first = next(iter(networks.values()))
    drawn = [pictures.draw_receptive_fields(networks, images), pictures.draw_frequency_responses(first)]
    if image is not None and isinstance(first, CasDyFNet):
        drawn.append(pictures.draw_branches(first, images[0]))
    for target, figure in zip(targets, drawn, strict=False):
        write_atomically(target, figures.as_png(figure))
    return targets[: len(drawn)]
