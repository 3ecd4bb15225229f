"""Putting our names in BasicSR's registries. A class of the user's keeps its name, whichever is registered first."""

from collections.abc import Callable
from typing import Any

from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, LOSS_REGISTRY, METRIC_REGISTRY, MODEL_REGISTRY

from .. import names
from ..data import PairedHazeDataset, SyntheticHazeDataset
from ..metrics import METRICS
from ..models.dehaze_model import DehazeModel
from ..models.mean_teacher_model import MeanTeacherModel
from ..utils.registries import registered

_OURS: dict[Any, Any] = {
    **dict.fromkeys(names.networks().values(), ARCH_REGISTRY),
    **dict.fromkeys(names.losses(), LOSS_REGISTRY),
    PairedHazeDataset: DATASET_REGISTRY,
    SyntheticHazeDataset: DATASET_REGISTRY,
    DehazeModel: MODEL_REGISTRY,
    MeanTeacherModel: MODEL_REGISTRY,
    **dict.fromkeys(METRICS, METRIC_REGISTRY),
}


def register() -> None:
    for member, registry in _OURS.items():
        if not {member.__name__, f"{member.__name__}_basicsr"} & registry.keys():
            registry.register(member)
    for registry in set(_OURS.values()):
        if "_do_register" not in vars(registry):
            registry._do_register = _overridable(registry)


def our_names() -> set[str]:
    """Return the names that make a run ours: those that our classes hold, and those of DehazeModel's subclasses."""
    held = {name for registry in set(_OURS.values()) for name, member in registry if _is_ours(member)}
    models = registered("MODEL").items()
    return held | {name for name, model in models if isinstance(model, type) and issubclass(model, DehazeModel)}


def _is_ours(member: object) -> bool:
    return any(member is ours for ours in _OURS)


def _overridable(registry: Any) -> Callable[..., None]:
    """BasicSR refuses a name that is taken, which would break the import of a project with its own FFANet."""
    stock = registry._do_register

    def do_register(name: str, *args: Any, **kwargs: Any) -> None:
        if _is_ours(registry._obj_map.get(name)):
            del registry._obj_map[name]
        stock(name, *args, **kwargs)

    return do_register
