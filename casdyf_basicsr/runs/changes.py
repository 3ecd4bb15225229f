"""What differs between two starts of a run, and whether that makes it another experiment."""

import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ..archs import declared
from ..data.stages import stages_of, training_sets
from ..losses.term import TermSettings
from ..utils.errors import CasdyfError
from ..utils.registries import Kind, lookup
from .experiment import Experiment, Options, as_stored, places, pretrained_path
from .settings import OptimizerSettings, TrainSettings, wants_sync_batch_norm

# The schedule, and how a step is computed. Any other key of `train` is part of the experiment.
# `micro_batches` and `sync_batch_norm` count by their effect: see `_batch_norm_changes`.
_MAY_CHANGE = [
    f"train.{key}"
    for key in (
        *("total_iter", "warmup_iter", "optim_*.lr", "scheduler*", "max_skipped_steps"),
        *("precision", "cuda_graph", "compile", "recompute", "micro_batches", "sync_batch_norm"),
    )
]
# Where the images lie and how they are fetched. The images and the whole batch are compared by themselves.
_NOT_THE_DATA = (
    *("name", "dataroot*", "meta_info*", "io_backend", "keep_decoded", "num_worker_per_gpu", "dataset_enlarge_ratio"),
    *("batch_size_per_gpu", "mini_batch_sizes", "iters", "keep_test_scenes", "check_swapped"),
)
_ONLY_IN_TRAINING = ("gt_size*", "crop_share", "use_hflip", "use_rot")
# Top-level keys that are compared by themselves, or leave the weights alone.
_NOT_THE_METHOD = (
    *("name", "num_gpu", "scale", "custom_imports", "dist_params", "find_unused_parameters", "auto_resume"),
    *("datasets", "test_sets", "path", "val", "logger"),
)


@dataclass(frozen=True)
class Change:
    key: str
    before: str
    now: str
    undo: tuple[str, ...] = ()
    """The --force_yml settings that take it back, if there are any."""

    @classmethod
    def of(cls, key: str, before: Any, now: Any) -> "Change":
        undo = f"{key.replace('.', ':')}={'null' if before is None else _shown(before)}"
        return cls(key, _shown(before), _shown(now), (undo,))

    @property
    def is_another_experiment(self) -> bool:
        return not any(fnmatchcase(self.key, pattern) for pattern in _MAY_CHANGE)

    def __str__(self) -> str:
        return f"{self.key} was {self.before}, and is now {self.now}"


def changes(
    earlier: Experiment, now: Experiment, datasets: dict[str, Any], has_batch_norm: bool, left_out: list[str]
) -> list[Change]:
    """Return those that affect the weights or the scores.

    `datasets` are the sets of `now`, opened. `left_out` are the keys of those that test scenes were dropped from.
    """
    old, new = earlier.options, now.options
    found: list[Change] = []
    train_defaults = _defaults(getattr(lookup("MODEL", new["model_type"], "model_type"), "Settings", TrainSettings))
    for key in (key for key in new | old if key not in _NOT_THE_METHOD):
        found += _differences(key, old.get(key), new.get(key), train_defaults if key == "train" else None)
    batches = [x for key in training_sets(old["datasets"] | new["datasets"]) for x in _batch_changes(key, earlier, now)]
    found += batches or (_batch_norm_changes(earlier, now) if has_batch_norm else [])
    found += _first_weights_changes(earlier, now)
    for key in [key for key in new["datasets"] if key in old["datasets"]]:
        if key in left_out and (not old.get("test_sets") or old["datasets"][key].get("keep_test_scenes")):
            found.append(Change.of(f"datasets.{key}.keep_test_scenes", True, False))
            earlier = replace(earlier, images={other: x for other, x in earlier.images.items() if other != key})
        found += _set_changes(key, earlier, now, _defaults(type(getattr(datasets[key], "settings", None))))
    return found


def scored_alike(earlier: Experiment, now: Experiment, found: list[Change], name: str, metric: str) -> bool:
    """Whether the validation set `name` is no test set, and has the same images and meaning of `metric`."""
    keys = [
        [key for key, section in options["datasets"].items() if key[:3] == "val" and section["name"] == name]
        for options in (earlier.options, now.options)
    ]
    if name in now.options["test_sets"] or not keys[0] or keys[0] != keys[1]:
        return False
    if any(f"{c.key}.".startswith(f"datasets.{keys[0][0]}.") for c in found):
        return False
    before, after = (options.get("val") or {} for options in (earlier.options, now.options))
    if before.get("self_ensemble", 1) != after.get("self_ensemble", 1):
        return False
    old, new = before.get("metrics") or {}, after.get("metrics") or {}
    return not any(_differences(f"val.metrics.{metric}", old.get(metric), new.get(metric)))


def _batch_changes(at: str, earlier: Experiment, now: Experiment) -> Iterator[Change]:
    sections = [experiment.options["datasets"].get(at) for experiment in (earlier, now)]
    if None in sections:
        yield Change.of(f"datasets.{at}", *sections)
        return
    old, new = map(stages_of, sections)
    if [stage.first_step for stage in old] != [stage.first_step for stage in new]:
        yield Change.of(f"datasets.{at}.iters", sections[0].get("iters"), sections[1].get("iters"))
    elif earlier.processes and now.processes:
        before, after = [s.batch * earlier.processes for s in old], [s.batch * now.processes for s in new]
        if before != after:
            key = "mini_batch_sizes" if sections[1].get("mini_batch_sizes") else "batch_size_per_gpu"
            was, is_now = (_shown(batches if len(batches) > 1 else batches[0]) for batches in (before, after))
            yield Change(f"datasets.{at}.{key} × processes", was, is_now)


def _batch_norm_changes(earlier: Experiment, now: Experiment) -> list[Change]:
    """The gradient depends on how many images BatchNorm sees together, whichever settings decide that."""
    earlier = replace(earlier, processes=earlier.processes or now.processes)
    before, after = _normalised_together(earlier), _normalised_together(now)
    if before[0] == after[0]:
        return []
    parts = earlier.options["train"].get("micro_batches", 1)
    undo = [
        (f"train:micro_batches={parts}", f"train:sync_batch_norm={_shown(sync)}")
        for sync in (False, True)
        if _normalised_together(now, micro_batches=parts, sync_batch_norm=sync)[0] == before[0]
    ]
    return [Change("BatchNorm's batch", " ".join(before), " ".join(after), next(iter(undo), ()))]


def _normalised_together(experiment: Experiment, **changed: Any) -> tuple[str, str]:
    """Return how many images BatchNorm sees together in each stage, and the settings behind that."""
    options, world_size = experiment.options, experiment.processes or 1
    train = options["train"] | changed
    # Release 0.1.0 never synchronised, and had no such key. Since then, only another model type's options lack it.
    sync = train.get("sync_batch_norm", False if options["model_type"] == "DehazeModel" else "auto")
    parts = train.get("micro_batches", 1)
    sizes = [stage.batch // parts for stage in stages_of(options["datasets"]["train"])]
    ranks = world_size if wants_sync_batch_norm(sync, min(sizes), world_size) else 1
    settings = f"(train.micro_batches: {parts}, train.sync_batch_norm: {_shown(sync)}, ranks: {world_size})"
    return ", ".join(str(size * ranks) for size in sizes), settings


def _first_weights_changes(earlier: Experiment, now: Experiment) -> Iterator[Change]:
    """The pretrained file may have moved or gone, since resuming doesn't read it."""
    for network in earlier.pretrained | now.pretrained:
        before, after = earlier.pretrained.get(network), now.pretrained.get(network)
        old, new = pretrained_path(earlier.options, network), pretrained_path(now.options, network)
        if old != new and ((before and after and before != after) or None in (old, new)):
            yield Change.of(f"path.pretrain_network_{network}", old, new)
        elif old and new:
            yield from _differences(f"path.param_key_{network}", _param_key(earlier, network), _param_key(now, network))


def reads_other_weights(earlier: Experiment, now: Experiment, network: str) -> bool:
    """Return whether the pretrained weights of `network` differ, as far as their files can still be read."""
    before, after = earlier.pretrained.get(network), now.pretrained.get(network)
    if before and after:
        return before != after or _param_key(earlier, network) != _param_key(now, network)
    return pretrained_path(earlier.options, network) != pretrained_path(now.options, network)


def _param_key(experiment: Experiment, network: str) -> str | None:
    return (experiment.options.get("path") or {}).get(f"param_key_{network}")


def _set_changes(key: str, earlier: Experiment, now: Experiment, defaults: Options) -> Iterator[Change]:
    sections = [experiment.options["datasets"][key] for experiment in (earlier, now)]
    ignored = _NOT_THE_DATA if key.startswith("train") else (*_NOT_THE_DATA, *_ONLY_IN_TRAINING)
    old, new = (
        {name: value for name, value in (defaults | section).items() if not any(fnmatchcase(name, x) for x in ignored)}
        for section in sections
    )
    for section in (old, new):
        if section.get("bit_depth") == 16:  # the files are read as without the key
            section["bit_depth"] = None
    yield from _differences(f"datasets.{key}", old, new)
    for root in (name for name in sections[0] | sections[1] if name.startswith("dataroot")):
        if (sections[0].get(root) is None) != (sections[1].get(root) is None):
            yield Change.of(f"datasets.{key}.{root}", sections[0].get(root), sections[1].get(root))
    if key in earlier.images and (difference := earlier.images[key].difference(now.images[key])):
        before, after = (" and ".join(places(section)) for section in sections)
        yield Change(f"datasets.{key}", f"{earlier.images[key].count} images ({before})", f"{difference} ({after})")


def _differences(at: str, old: Any, new: Any, defaults: Options | None = None) -> Iterator[Change]:
    """Key by key. A default counts the same whether it is spelt out or not, so a new version may add keys."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new:
            yield Change.of(at, old, new)
    elif old.get("type") != new.get("type"):
        yield Change(f"{at}.type", _shown(old.get("type")), _shown(new.get("type")), Change.of(at, old, new).undo)
    else:
        defaults = defaults or _defaults_at(at, new.get("type"))
        for key in old | new:
            yield from _differences(f"{at}.{key}", old.get(key, defaults.get(key)), new.get(key, defaults.get(key)))


def _defaults_at(at: str, name: object) -> Options:
    if fnmatchcase(at, "train.optim_*") and at.count(".") == 1:
        return _defaults(OptimizerSettings)
    registries: dict[str, Kind] = {"network_*": "ARCH", "train.*_opt": "LOSS"}
    for pattern, registry in registries.items():
        if fnmatchcase(at, pattern) and at.count(".") == pattern.count(".") and name is not None:
            with suppress(CasdyfError):  # a network from spandrel is in no registry
                kind = lookup(registry, name, at)
                return _defaults(TermSettings) | _defaults(declared(kind).settings or kind)
    return {}


def _defaults(kind: type) -> Options:
    """Of a schema's keys, or of a class's arguments."""
    if kind is type(None):
        return {}
    if issubclass(kind, BaseModel):
        fields = [(name, field) for name, field in kind.model_fields.items() if not field.is_required()]
        return to_jsonable_python({name: field.get_default(call_default_factory=True) for name, field in fields})
    parameters = inspect.signature(kind).parameters.values()
    return as_stored({p.name: p.default for p in parameters if p.default is not p.empty})


def _shown(value: Any) -> str:
    return "not set" if value is None else value if isinstance(value, str) else json.dumps(value)
