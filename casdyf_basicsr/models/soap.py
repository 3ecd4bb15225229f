"""SOAP (Vyas et al., arXiv 2409.11321): Adam, in the eigenbases of Shampoo's preconditioner.

It computes what pytorch-optimizer's SOAP does. That one loops over the parameters, which takes a GPU several times
as long as CasDyF-Net's gradient does. Here, the parameters of one shape are updated as one stacked tensor,
and a GPU replays that as a CUDA graph.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .. import fast

State = dict[str, Any]


class SOAP(torch.optim.Optimizer):
    """Vectors, and sides longer than `max_precondition_dim`, get plain Adam. Weight decay is decoupled, as in AdamW."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 3e-3,
        betas: Sequence[float] = (0.95, 0.95),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        precondition_frequency: int = 10,
        max_precondition_dim: int = 10000,
    ) -> None:
        if precondition_frequency < 1 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError("precondition_frequency must be 1 or more, and betas in [0, 1)")
        adam = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, adam | {"frequency": precondition_frequency, "longest": max_precondition_dim})
        self._update: Callable[[], None] | None = None
        self._without_grad: list[bool] = []

    def load_state_dict(self, state_dict: State) -> None:
        super().load_state_dict(state_dict)
        self._update = None  # a graph holds the old state's tensors

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the parameters. Each one's `grad` must be the same tensor in every step, for the graph.

        A parameter without a gradient stays as it is. Its moments, which are part of a stack, see a gradient of zero.
        """
        stacks = [
            (parameters, self.state[parameters[0]], group)
            for group in self.param_groups
            for parameters in _by_shape(group["params"])
        ]
        if not all(state for _, state, _ in stacks):  # the first gradient only gives the bases
            for parameters, state, group in stacks:
                state.update(_first_state(_gradient(parameters), group))
            return

        without_grad = [parameter.grad is None for group in self.param_groups for parameter in group["params"]]
        if self._update is None or without_grad != self._without_grad:
            self._without_grad = without_grad
            device = stacks[0][0][0].device
            self._rates = [torch.zeros(2, device=device) for _ in self.param_groups]
            rates = {id(group): rate for group, rate in zip(self.param_groups, self._rates, strict=True)}
            update = partial(_update, [(*stack, rates[id(stack[2])]) for stack in stacks])
            self._update = fast.Replayed(update) if fast.fast_gpu_path(device) else update
        for group, (step_size, decay) in zip(self.param_groups, self._rates, strict=True):
            steps = group["steps"] = group.get("steps", 0) + 1
            step_size.fill_(group["lr"] * math.sqrt(1 - group["betas"][1] ** steps) / (1 - group["betas"][0] ** steps))
            decay.fill_(1 - group["lr"] * group["weight_decay"])
        self._update()
        for _, state, group in stacks:
            if group["steps"] % group["frequency"] == 0:
                _renew_bases(state)


def _by_shape(parameters: list[Tensor]) -> list[list[Tensor]]:
    stacks: dict[torch.Size, list[Tensor]] = {}
    for parameter in parameters:
        stacks.setdefault(parameter.shape, []).append(parameter)
    return list(stacks.values())


def _gradient(parameters: list[Tensor]) -> Tensor:
    return torch.stack([torch.zeros_like(x) if x.grad is None else x.grad for x in parameters])


def _first_state(grad: Tensor, group: State) -> State:
    axes = [axis for axis in range(1, grad.ndim) if grad.ndim > 2 and 1 < grad.shape[axis] <= group["longest"]]
    covariances = {axis: (1 - group["betas"][1]) * _covariance(grad, axis) for axis in axes}
    bases = {axis: torch.linalg.eigh(x.double())[1].flip(2).to(x) for axis, x in covariances.items()}
    moments = {"mean": torch.zeros_like(grad), "square": torch.zeros_like(grad)}
    return moments | {"covariances": covariances, "bases": bases}


def _update(stacks: list[tuple[list[Tensor], State, State, Tensor]]) -> None:
    for parameters, state, group, (step_size, decay) in stacks:
        grad = _gradient(parameters)
        beta1, beta2 = group["betas"]
        bases = state["bases"]
        state["mean"].lerp_(grad, 1 - beta1)
        state["square"].lerp_(_rotated(grad, bases).square(), 1 - beta2)
        direction = _rotated(state["mean"], bases) / state["square"].sqrt().add_(group["eps"])
        direction = _rotated(direction * step_size, {axis: basis.mT for axis, basis in bases.items()})
        changes = zip(parameters, direction.contiguous().unbind(), strict=True)
        if moves := {parameter: change for parameter, change in changes if parameter.grad is not None}:
            torch._foreach_sub_(list(moves), list(moves.values()))
            if group["weight_decay"]:
                torch._foreach_mul_(list(moves), decay)
        for axis, covariance in state["covariances"].items():
            covariance.lerp_(_covariance(grad, axis), 1 - beta2)


def _renew_bases(state: State) -> None:
    """Take one power iteration. The second moments follow their eigenvectors into the new order."""
    for axis, basis in state["bases"].items():
        product = state["covariances"][axis] @ basis
        order = (basis * product).sum(1).argsort(descending=True)
        basis.copy_(torch.linalg.qr(_reordered(product, 2, order))[0])
        state["square"].copy_(_reordered(state["square"], axis, order))


def _rows(stack: Tensor, axis: int) -> Tensor:
    return stack.movedim(axis, 1).flatten(2)


def _covariance(stack: Tensor, axis: int) -> Tensor:
    rows = _rows(stack, axis)
    return rows @ rows.mT


def _rotated(stack: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        stack = (basis.mT @ _rows(stack, axis)).view(stack.movedim(axis, 1).shape).movedim(1, axis)
    return stack


def _reordered(stack: Tensor, axis: int, order: Tensor) -> Tensor:
    shape = [size if index in (0, axis) else 1 for index, size in enumerate(stack.shape)]
    return stack.take_along_dim(order.view(shape), axis)
