"""Copying any network, and finding its running statistics."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def copy_network(network: Module, shared: Iterable[Any] = ()) -> Module:
    """Return a deep copy of `network`, which holds the very objects in `shared`.

    `copy.deepcopy` refuses a tensor that has a gradient function, such as the weight that `nn.utils.weight_norm` keeps.
    """
    memo = {id(value): value for value in shared}
    for module in network.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    return copy.deepcopy(network, memo)


def running_statistics(network: nn.Module) -> list[Tensor]:
    """Return the running means and variances of BatchNorm and InstanceNorm."""
    norms: list[Any] = [module for module in network.modules() if getattr(module, "track_running_stats", False)]
    return [tensor for norm in norms for tensor in (norm.running_mean, norm.running_var)]
