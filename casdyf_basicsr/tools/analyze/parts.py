"""Parameters and arithmetic, by part."""

import re
from collections import Counter

from torch import nn

from ...archs import adapt, bare
from ..costs import count_macs

HEADER = ["Part", "Parameters", "GMACs at 256×256"]
WHY_PAPERS_DIFFER = (
    "MACs are PyTorch's count of convolutions and matrix products. Most papers give thop's, which adds normalisation "
    "and pooling, and charges a transposed convolution of stride 2 four times over. The 40.55 G of CasDyF-Net's paper "
    "is such a count."
)
_REST = "the rest"


def table(network: nn.Module) -> list[list[str]]:
    """Return a row for each part that the contract names, and one for the total. `network` is in eval mode."""
    patterns = adapt(network).contract.parts

    def part(path: str) -> str:
        return next((name for name, pattern in patterns.items() if re.match(pattern, path)), _REST)

    parameters = Counter[str]()
    macs = Counter[str]()
    for path, parameter in bare(network).named_parameters():
        parameters[part(path)] += parameter.numel()
    for path, count in count_macs(network).items():
        macs[part(path)] += count
    names = [*patterns, _REST] if patterns else []
    rows = [(name, parameters[name], macs[name]) for name in names if parameters[name] or macs[name]]
    rows.append(("total", parameters.total(), macs.total()))
    return [[name, f"{count:,}", f"{arithmetic / 1e9:.2f}"] for name, count, arithmetic in rows]
