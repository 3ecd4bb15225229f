"""Running a network with each unchanged part replaced by its twin."""

import copy
import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..archs import Network, bare
from . import strips
from .casdyf import full_size_channels
from .changes import Changes, has_twins
from .memory import in_available_memory
from .ops.backend import fixed_backend
from .recompute import checkpointed, is_recomputed, recomputes
from .twins import run
from .views import StandIn, WithCompute, WithForward, view_of

Module = TypeVar("Module", bound=nn.Module)
_MOST_NAMED = 6
_reported: WeakKeyDictionary[nn.Module, list[str]] = WeakKeyDictionary()


def accelerate(network: Module) -> Module:
    """Return a module that computes what `network` does, but faster and in less memory.

    The two share their parameters, buffers, mode and hooks, and have the same `state_dict`. `network` is not changed.
    A part that was edited, subclassed, swapped, patched or hooked, now or later, runs as written.
    """
    return view_of(network, _Accelerated) if has_twins(network) and not isinstance(network, _Accelerated) else network


def called_through(network: Module, function: Callable[..., Any]) -> Module:
    """Return a view of `network` that has all its attributes, and calls `function` when it is called."""
    return view_of(network, _CalledThrough, _function=function)


class _CalledThrough:
    __slots__ = ()
    _viewed: Any
    _function: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        return accelerate(copy.deepcopy(self._viewed, memo))


def plain(network: Module) -> Module:
    """Return the network that `accelerate` was given."""
    return network._viewed if isinstance(network, _Accelerated | _CalledThrough) else network


class _Accelerated:
    __slots__ = ()
    _viewed: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self._viewed, *args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:  # for `copy` and `pickle`
        return accelerate, (self._viewed,)

    def _replicate_for_data_parallel(self) -> nn.Module:
        return self._viewed._replicate_for_data_parallel()


def call(network: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Return `network(*args, **kwargs)`, computed by twins where it can be, and in strips if the image is large."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return network(*args, **kwargs)
    network = plain(network)
    found = find_changes(network)
    forward = with_twins(network, found.unchanged)
    infers = found.unchanged and not (torch.is_grad_enabled() or any(module.training for module in found.modules))
    with fixed_backend():
        if infers and len(args) == 1 and _suit_twins(args, kwargs) and not strips.are_on():
            return in_available_memory(forward, args[0], full_size_channels(network), network in found.unchanged)
        return forward(*args, **kwargs)


def find_changes(network: nn.Module) -> Changes:
    """Find the unchanged parts, and log the changes unless they were logged last time."""
    found = Changes(network)
    changes = found.changes
    if changes and _reported.get(bare(network)) != changes:
        _reported[bare(network)] = changes
        named = ", ".join(changes[:_MOST_NAMED])
        if len(changes) > _MOST_NAMED:
            named += ", ..."
        logging.getLogger("basicsr").warning(f"These parts run as written, and the others accelerated: {named}.")
    return found


def with_twins(network: nn.Module, unchanged: set[nn.Module]) -> nn.Module:
    """Return a view of `network` that runs the twins of `unchanged`, and checkpoints the blocks in `recomputing`."""
    stand_ins: dict[int, nn.Module] = {}

    def visit(module: nn.Module) -> bool:
        """Make the views that `module` and its children need. Return whether it needed one."""
        view = partial(view_of, module, _stand_ins=stand_ins)
        if module in unchanged:
            if isinstance(module, Network):
                stand_ins[id(module)] = view(WithCompute, _function=partial(_enter_twin, module, module.compute))
            else:
                stand_ins[id(module)] = view(WithForward, _function=partial(_enter_twin, module, module.forward))
            return True
        children_have_views = [visit(child) for child in module.children()]
        if is_recomputed(module):
            recomputed = checkpointed(view(StandIn).forward, module)
            stand_ins[id(module)] = view(WithForward, _function=recomputed)
        elif any(children_have_views):
            stand_ins[id(module)] = view(StandIn)
        return id(module) in stand_ins

    if unchanged or recomputes():
        visit(network)
    return stand_ins.get(id(network), network)


def _enter_twin(part: nn.Module, as_written: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    """Call a twin from code that runs as written. That code gets tensors of its own, in its input's memory format."""
    if not _suit_twins(inputs, options):
        return as_written(*inputs, **options)
    device = strips.device_for(inputs[0])
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():  # Triton launches on the current one
        if isinstance(part, Network):
            return run(part, *inputs)
        outputs = run(part, *(x.to(memory_format=torch.channels_last, copy=strips.are_on()) for x in inputs))
    channels_last = inputs[0].stride(1) == 1 and not inputs[0].is_contiguous()
    clone = partial(Tensor.clone, memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    return clone(outputs) if isinstance(outputs, Tensor) else tuple(map(clone, outputs))


def _suit_twins(inputs: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return not options and all(isinstance(x, Tensor) and x.ndim == 4 and (x.is_cpu or x.is_cuda) for x in inputs)
