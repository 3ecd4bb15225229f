"""The networks that a run or a test starts from."""

import logging
import re
from typing import Any

from torch import nn

from .. import weights
from ..archs import bare
from .normalisation import adopt_normalisation
from .optimizers import matching
from .options import DehazeOptions

logger = logging.getLogger("basicsr")
_MOST_NAMES = 8
Built = tuple[nn.Module, dict[str, Any]]


def starting_network(options: DehazeOptions, name: str, is_train: bool, code_may_differ: bool = False) -> Built:
    """Return `network_NAME` with its pretrained weights, and the section that its checkpoints record."""
    if options.path.pretrained(name).source:
        network, section = _pretrained(options, name, code_may_differ)
    else:
        network, section = _untrained(options, name)
    if name == "g":
        adopt_normalisation(network, {key: dict(settings) for key, settings in options.datasets.items()}, is_train)
    return network, section


def _pretrained(options: DehazeOptions, name: str, code_may_differ: bool) -> Built:
    source, key, strict = options.path.pretrained(name)
    opened = weights.open_network(str(source), options.networks[name], key, strict, f"network_{name}", code_may_differ)
    tensors = len(bare(opened.network).state_dict())
    under = f", under {opened.key}" if opened.key else ""
    logger.info(f"Loaded {tensors - len(opened.unloaded)} of {tensors} tensors from {opened.path}{under}.")
    if opened.unloaded:
        logger.warning(f"The pretrained weights left these tensors as they were: {_listed(opened.unloaded)}")
    return opened.network, opened.section


def _listed(names: list[str]) -> str:
    """Join the tensors' names. If they are many, `*` stands for a block's number."""
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    patterns = dict.fromkeys(re.sub(r"(?<=\.)\d+(?=\.)", "*", name) for name in names)
    return f"{', '.join(patterns)} ({len(names)} in all)"


def _untrained(options: DehazeOptions, name: str) -> Built:
    section = options.networks[name] or {}
    network = weights.build_network(section, f"network_{name}")
    if name == "g":
        for parameters in matching(network, options.training.zero_init or [], "train.zero_init"):
            for parameter in parameters:
                nn.init.zeros_(parameter)
    return network, section
