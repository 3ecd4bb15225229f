"""The network that a run or a test starts from."""

import logging
from collections.abc import Mapping
from typing import Any

from torch import nn

from .. import weights
from ..archs import bare
from .normalisation import adopt_normalisation

logger = logging.getLogger("basicsr")


def starting_network(opt: Mapping[str, Any]) -> tuple[nn.Module, dict[str, Any]]:
    """`network_g` with its pretrained weights, and the section that its checkpoints record."""
    paths, section = opt["path"], opt.get("network_g")
    if source := paths.get("pretrain_network_g"):
        opened = weights.open_network(source, section, paths.get("param_key_g"), paths.get("strict_load_g", True))
        network, section = opened.network, opened.section
        _report_loaded(opened)
    else:
        network, section = weights.build_network(opt["network_g"]), opt["network_g"]
    adopt_normalisation(network, opt.get("datasets", {}), opt["is_train"])
    return network, section


def _report_loaded(opened: weights.Opened) -> None:
    tensors = len(bare(opened.network).state_dict())
    under = f", under {opened.key}" if opened.key else ""
    logger.info(f"Loaded {tensors - len(opened.unloaded)} of {tensors} tensors from {opened.path}{under}.")
    if opened.unloaded:
        logger.warning(f"The pretrained weights left these tensors as they were: {', '.join(opened.unloaded)}")
