"""What a subclass of DehazeModel could write to no effect, and is refused instead."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import wraps
from typing import Any

from torch import Tensor, nn

from ..utils.errors import CasdyfError

_FOR_INFERENCE = "Inference is the network's forward in eval mode, so put that code there"
_FOR_VALIDATION = "Register a metric (docs/metrics.md), or override validation"
_FOR_SETTING_UP = "Put that code in __init__, after super().__init__(opt)"
_FOR_OPTIMISERS = "Set train.optim_NAME (docs/training-step.md)"
_FOR_RATES = "Set train.scheduler, or override update_learning_rate"
_FOR_SAVING = "Override save, or keep the state with register_buffer"
_FOR_LOADING = "Set path.pretrain_network_NAME"
NEVER_CALLED = {
    "test": _FOR_INFERENCE,
    "test_selfensemble": "Set val.self_ensemble",
    "get_current_visuals": _FOR_INFERENCE,
    "dist_validation": _FOR_VALIDATION,
    "nondist_validation": _FOR_VALIDATION,
    "_log_validation_metric_values": _FOR_VALIDATION,
    "_initialize_best_metric_results": _FOR_VALIDATION,
    "_update_best_metric_result": _FOR_VALIDATION,
    "init_training_settings": _FOR_SETTING_UP,
    "model_to_device": _FOR_SETTING_UP,
    "print_network": _FOR_SETTING_UP,
    "get_bare_model": "No network is wrapped, so delete it",
    "setup_optimizers": _FOR_OPTIMISERS,
    "get_optimizer": _FOR_OPTIMISERS,
    "setup_schedulers": _FOR_RATES,
    "_set_lr": _FOR_RATES,
    "_get_init_lr": _FOR_RATES,
    "model_ema": "Set train.ema_decay",
    "reduce_loss_dict": "Return what is to be logged from compute_losses",
    "save_network": _FOR_SAVING,
    "save_training_state": _FOR_SAVING,
    "load_network": _FOR_LOADING,
    "_print_different_keys_loading": _FOR_LOADING,
}
"""The methods of BasicSR's models that DehazeModel never calls, each with where such code belongs."""


def method_faults(subclass: type, parent: type) -> list[str]:
    """Return a message for each method of `NEVER_CALLED` that `subclass` has and did not get from `parent`."""
    return [
        f"model_type: {subclass.__name__}.{name} would have no effect, since DehazeModel never calls it. "
        f"{advice}. If your own code calls it, rename it."
        for name, advice in NEVER_CALLED.items()
        if getattr(subclass, name, None) is not getattr(parent, name, None)
    ]


def must_reach_parent(model: object, name: str, calls: Mapping[str, int]) -> Callable[..., None]:
    """Wrap the model's method `name`, so that a call which never gets to DehazeModel's own is an error.

    DehazeModel counts the `calls` that get to it. BasicSR's projects replace these methods outright.
    """
    method = getattr(model, name)
    fault = (
        f"model_type: {type(model).__name__} replaces {name}, so its runs could not be saved or resumed. "
        f"Override compute_losses(batch) instead (docs/training-step.md), or call super().{name}."
    )

    @wraps(method)
    def checked(*args: Any, **kwargs: Any) -> None:
        before = calls[name]
        try:
            method(*args, **kwargs)
        except AttributeError as error:  # code for SRModel reads self.lq and self.optimizer_g
            if error.obj is model and calls[name] == before:
                raise CasdyfError(f"{fault} It has no self.{error.name}.") from error
            raise
        if calls[name] == before:
            raise CasdyfError(fault)

    return checked


def refuse_untrained(model: object, trained: Collection[Tensor]) -> None:
    """Raise if `model` holds a tensor that asks for a gradient, and is not among those that are `trained`."""
    known = set(map(id, trained))
    for name, value in vars(model).items():
        for path, tensor in _tensors(value, f"self.{name}"):
            if tensor.requires_grad and tensor.is_leaf and id(tensor) not in known:
                raise CasdyfError(
                    f"model_type: {type(model).__name__} has {path}, which requires a gradient, but no optimiser "
                    "trains it. To train and save it, make it part of a network_NAME section that has a "
                    "train.optim_NAME (docs/training-step.md). To keep it fixed, call requires_grad_(False) on it."
                )


def _tensors(value: Any, path: str, depth: int = 3) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, nn.Module):
        yield from value.named_parameters(path)
    elif isinstance(value, Mapping | list | tuple) and depth:
        entries = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in entries:
            yield from _tensors(item, f"{path}[{key!r}]", depth - 1)
