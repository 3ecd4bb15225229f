"""CasDyF-Net's settings from its tensors, for files that the authors' code or stock SRModel saved."""

import re
from typing import Any

from ..spec import Weights
from . import authors


def recognise(weights: Weights) -> dict[str, Any] | None:
    if authors.is_authors_layout(weights):
        return authors.authors_settings(weights)
    if "stem.weight" not in weights or "encoders.0.mix.dilated.weight" not in weights:
        return None
    block = "\n".join(name for name in weights if name.startswith("encoders.0."))

    def first_seen(marks: dict[str, str], otherwise: str) -> str:
        return next((setting for mark, setting in marks.items() if re.search(mark, block)), otherwise)

    refiners = r"branching\.(?:refine|levels\.0)\.(\d+)\."
    return {
        "width": len(weights["stem.weight"]),
        "num_rmb": len(set(re.findall(refiners, block))),
        "refiner": first_seen({refiners + "first": "rb", refiners + "dense": "rdb", refiners + "far": "dlk"}, "rmb"),
        "branching": first_seen({r"0\.kernels": "dynamic", r"0\.filter": "conv", "to_branches": "resolution"}, "split"),
        "local_fusion": "local_fusion" in block,
        "global_fusion": "global_fusion" in block,
    }
