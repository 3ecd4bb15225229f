"""Putting our names in BasicSR's registries, and our option parser in front of its own."""

import argparse
import re
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from basicsr.utils import options as stock_options
from basicsr.utils import registry

from ..archs import NETWORKS
from ..data import PairedHazeDataset, SyntheticHazeDataset
from ..losses import LOSSES
from ..metrics import METRICS
from ..models.dehaze_model import DehazeModel

_OURS: dict[Any, Any] = {
    **dict.fromkeys(NETWORKS.values(), registry.ARCH_REGISTRY),
    **dict.fromkeys(LOSSES, registry.LOSS_REGISTRY),
    PairedHazeDataset: registry.DATASET_REGISTRY,
    SyntheticHazeDataset: registry.DATASET_REGISTRY,
    DehazeModel: registry.MODEL_REGISTRY,
    **dict.fromkeys(METRICS, registry.METRIC_REGISTRY),
}
NAMES = {member.__name__ for member in _OURS}


def register() -> None:
    for member, its_registry in _OURS.items():
        its_registry.register(member)
    parse_options = take_over_our_runs(stock_options.parse_options)
    for module in (stock_options, sys.modules["basicsr.train"], sys.modules["basicsr.test"]):
        vars(module)["parse_options"] = parse_options


def take_over_our_runs(stock_parse_options: Callable[..., Any]) -> Callable[..., Any]:
    """`python basicsr/train.py` runs a second copy of that file, which only its call of `parse_options` gives away."""
    replaced: list[tuple[dict[str, Any], str, Any]] = []

    @wraps(stock_parse_options)
    def parse_options(root_path: str, is_train: bool = True) -> Any:
        while replaced:  # left from an earlier run in this process
            namespace, name, stock = replaced.pop()
            namespace[name] = stock
        if _may_be_ours(sys.argv[1:]):
            from .pipeline import start

            script = sys._getframe(1).f_globals
            if run := start(script, is_train, NAMES):
                for name, repair in run.repairs().items():
                    replaced.append((script, name, script[name]))
                    script[name] = repair
                return run.opt, run.args
        return stock_parse_options(root_path, is_train)

    return parse_options


def _may_be_ours(arguments: list[str]) -> bool:
    """A look at the bytes, so that our stricter reader never sees a stock option file."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-opt", nargs="?")
    path = parser.parse_known_args(arguments)[0].opt
    if path is None or not Path(path).is_file():
        return sys.argv[0].startswith("casdyf ")  # our own commands explain what is missing
    text = re.sub(r"(^|\s)#.*", "", Path(path).read_bytes().replace(b"\0", b"").decode("latin-1"))
    return not {"_base_", *NAMES}.isdisjoint(re.findall(r"\w+", " ".join([text, *arguments]), re.ASCII))
