"""Parameters and arithmetic, by part."""

import re
from collections import Counter

from torch import nn

from ...archs import CasDyFNet
from ..costs import count_macs

HEADER = ["Part", "Parameters", "GMACs at 256×256"]
WHY_THE_PAPER_DIFFERS = (
    "The paper's 40.55 G for the default network is thop's count. thop charges a transposed convolution for "
    "each output pixel, not each input pixel, which is 4 times too much (+3.22 G), and it counts normalisation and "
    "pooling. PyTorch counts 37.10 G in the layer-by-layer form. Ours runs the dynamic filter as a convolution, "
    "so that is counted too, and it folds local fusion into a weight."
)
_BLOCK = r"(en|de)coders\.\d\."
# The first that matches a module's path claims it.
_PARTS = {
    "refining blocks (RMB)": _BLOCK + r"branching\.(refine|levels\.\d)",
    "cascade": _BLOCK + "branching",
    "opening mix": _BLOCK + "mix",
    "local fusion": _BLOCK + "local_fusion",
    "global fusion": _BLOCK + "global_fusion",
}
_OUTSIDE = "stem, down, up and heads"


def table(network: nn.Module) -> list[list[str]]:
    """`network` is on the CPU, in eval mode."""
    macs_by_path = count_macs(network)
    parameters, macs = Counter[str](), Counter[str]()
    if isinstance(network, CasDyFNet):
        for name, parameter in network.named_parameters():
            parameters[_part(name)] += parameter.numel()
        for part, pattern in _PARTS.items():
            macs[part] = sum(count for path, count in macs_by_path.items() if re.fullmatch(rf"\w+\.{pattern}", path))
        macs["cascade"] -= macs["refining blocks (RMB)"]
        macs[_OUTSIDE] = macs_by_path["Global"] - sum(macs.values())
    parameters["total"], macs["total"] = sum(x.numel() for x in network.parameters()), macs_by_path["Global"]
    return [[part, f"{count:,}", f"{macs[part] / 1e9:.2f}"] for part, count in parameters.items()]


def _part(path: str) -> str:
    return next((part for part, pattern in _PARTS.items() if re.match(pattern, path)), _OUTSIDE)
