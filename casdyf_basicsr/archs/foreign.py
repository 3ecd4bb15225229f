"""Contracts for networks that are not ours."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..utils.errors import CasdyfError, one_line
from ..utils.modes import evaluating
from .spec import Contract, Network


class Adapted(Network):
    """Any module, run as `contract` says."""

    def __init__(self, module: nn.Module, contract: Contract) -> None:
        super().__init__()
        self.module, self.contract, self.training = module, contract, module.training

    def compute(self, hazy: Tensor) -> Tensor | Sequence[Tensor]:
        return self.module(hazy)


def adapt(network: nn.Module) -> Network:
    """`network` as callers want it: RGB in [0, 1], at any size. The two share their weights."""
    if isinstance(network, Network):
        return network
    return Adapted(network, getattr(network, "contract", None) or _found_by_trial(network))


def bare(network: nn.Module) -> nn.Module:
    """The module whose `state_dict` a checkpoint holds."""
    return network.module if isinstance(network, Adapted) else network


def declared(network: nn.Module | type[nn.Module]) -> Contract:
    """The contract of a network or its class, as far as it is known without running it."""
    return getattr(network, "contract", None) or Contract()


def _found_by_trial(network: nn.Module) -> Contract:
    """BasicSR's networks don't say what sizes they take, so they are tried."""
    window, failure = getattr(network, "window_size", 1), ""
    device = next(network.parameters(), torch.empty(0)).device
    for multiple in (window * 2**power for power in range(8)):
        side = (64 // multiple | 1) * multiple
        try:
            with torch.no_grad(), evaluating(network):
                output = network(torch.zeros(1, 3, side, side, device=device))
        except (RuntimeError, AssertionError, ValueError) as error:
            failure = one_line(error)
            continue
        output = output if isinstance(output, Tensor) else output[-1]
        if output.shape == (1, 3, side, side):
            return Contract(multiple=multiple)
        failure = f"3×{side}×{side} became {'×'.join(map(str, output.shape[1:]))}"
    raise CasdyfError(f"{type(network).__name__} must return an RGB image of its input's size: {failure}.")
