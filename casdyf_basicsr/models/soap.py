"""SOAP (Vyas et al., arXiv 2409.11321): Adam, in the eigenbases of Shampoo's preconditioner.

It computes what pytorch-optimizer's SOAP does. That one loops over the parameters, which takes a GPU several times
as long as CasDyF-Net's gradient does. Here, the parameters of one shape are updated as one stacked tensor.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT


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

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            stacks: dict[torch.Size, list[Any]] = {}
            for parameter in group["params"]:
                stacks.setdefault(parameter.shape, []).append(parameter)
            for parameters in stacks.values():
                _update(parameters, self.state[parameters[0]], group)


def _update(parameters: list[Any], state: dict[str, Any], group: dict[str, Any]) -> None:
    grad, (beta1, beta2) = torch.stack([parameter.grad for parameter in parameters]), group["betas"]
    if not state:  # the first gradient only gives the bases
        axes = [axis for axis in range(1, grad.ndim) if grad.ndim > 2 and 1 < grad.shape[axis] <= group["longest"]]
        covariances = {axis: (1 - beta2) * _covariance(grad, axis) for axis in axes}
        bases = {axis: torch.linalg.eigh(x.double())[1].flip(2).to(x) for axis, x in covariances.items()}
        state.update(steps=0, mean=torch.zeros_like(grad), square=torch.zeros_like(grad), bases=bases)
        state.update(covariances=covariances)
        return

    state["steps"] += 1
    bases = state["bases"]
    state["mean"].lerp_(grad, 1 - beta1)
    state["square"].lerp_(_rotated(grad, bases).square(), 1 - beta2)
    direction = _rotated(state["mean"], bases) / state["square"].sqrt().add_(group["eps"])
    direction = _rotated(direction, {axis: basis.mT for axis, basis in bases.items()}).contiguous()
    unbiased = math.sqrt(1 - beta2 ** state["steps"]) / (1 - beta1 ** state["steps"])
    torch._foreach_add_(parameters, direction.unbind(), alpha=-group["lr"] * unbiased)
    if group["weight_decay"]:
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])

    for axis, covariance in state["covariances"].items():
        covariance.lerp_(_covariance(grad, axis), 1 - beta2)
        if state["steps"] % group["frequency"] == 0:
            # One power iteration. The second moments follow their eigenvectors into the new order.
            product = covariance @ bases[axis]
            order = (bases[axis] * product).sum(1).argsort(descending=True)
            bases[axis] = torch.linalg.qr(_reordered(product, 2, order))[0]
            state["square"] = _reordered(state["square"], axis, order)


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
