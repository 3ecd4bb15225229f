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
    """The parts that the contract of `network` names, and the total. `network` is in eval mode."""
    patterns = adapt(network).contract.parts

    def part(path: str) -> str:
        return next((name for name, pattern in patterns.items() if re.match(pattern, path)), _REST)

    parameters, macs = Counter[str](), Counter[str]()
    for path, parameter in bare(network).named_parameters():
        parameters[part(path)] += parameter.numel()
    for path, count in count_macs(network).items():
        macs[part(path)] += count
    rows = [(name, parameters[name], macs[name]) for name in (*patterns, _REST) if patterns]
    rows = [row for row in rows if any(row[1:])] + [("total", parameters.total(), macs.total())]
    return [[name, f"{count:,}", f"{arithmetic / 1e9:.2f}"] for name, count, arithmetic in rows]
