"""BatchNorm, and which layers a faster form may stand in for."""

from torch import Tensor, nn
from torch.nn import functional as F

from . import cpu
from .backend import form_for


def normalise(x: Tensor, norm: nn.Module, leaky: bool = False) -> Tensor:
    """`norm(x)`, and then LeakyReLU if `leaky`."""
    if form_for(x) == "cpu" and norm.training and is_ordinary_norm(norm) and x[:, 0].numel() > 1:
        return cpu.normalise(x, norm, leaky)
    return F.leaky_relu_(norm(x)) if leaky else norm(x)


def is_ordinary_norm(norm: nn.Module) -> bool:
    return (
        type(norm) is nn.BatchNorm2d
        and norm.affine
        and norm.track_running_stats
        and norm.momentum is not None
        and not has_added_code(norm)
    )


def has_added_code(module: nn.Module) -> bool:
    """Whether calling it would run a hook or a replaced `forward`, which a stand-in would skip."""
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    return any(hooks) or "forward" in vars(module)
