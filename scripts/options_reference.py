"""Print docs/options.md, which is made from the schema."""

import inspect
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from casdyf_basicsr import names
from casdyf_basicsr.archs import through_spandrel
from casdyf_basicsr.config.reading import MOST_FILES
from casdyf_basicsr.config.values import MOST_CHARACTERS
from casdyf_basicsr.data.image_sets import DATASET_SETTINGS
from casdyf_basicsr.data.settings import HazeSettings
from casdyf_basicsr.models.options import DehazeOptions
from casdyf_basicsr.utils.marks import Mark, marks_of, section_type

_INTRODUCTION = f"""# Options

<!-- Made by: python scripts/options_reference.py > docs/options.md -->

An option file is YAML in UTF-8, with BasicSR's key names. Paths are relative to the working directory.
An unknown or doubled key is an error. So is a key that nothing would read, such as `use_hflip` in a validation set.
Faults are reported together, before anything is written.

| You write | It means |
|---|---|
| `_base_: other.yml` | Inherit from that file, relative to this one. |
| `_base_: [a.yml, b.yml]` | Later bases win, but what a base only inherits never beats another's own value. |
| `_base_: casdyf::train_casdyf_its.yml` | Inherit from a shipped file |
| `casdyf options --resolve FILE` | Print the file, merged with its bases |
| `_delete_: true` in a section | Replace the inherited section |
| `val: ~` | No value. It turns an inherited section off. |
| `val:` with nothing under it | Keep the inherited section, if any |
| `--force_yml train:optim_g:lr=1e-4` | Set any key. Write `null` for `~`. If a key is set twice, the last wins. |
| `4e-4`, `1_000_000` | Numbers |
| `name: 2024_01_15` | Names and paths stay as typed |

A key that is marked ↻ [may change](training.md#what-may-change) when a run is resumed.

With its aliases and bases, a file may have {MOST_CHARACTERS:,} characters, from {MOST_FILES} files.

BasicSR's `use_shuffle`, `prefetch_mode`, `num_prefetch_queue`, `pin_memory`, `persistent_workers` and
`find_unused_parameters` change nothing: the loader always shuffles, prefetches and keeps its workers.
"""
_SETTINGS_HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"
_LOSSES_HEADER = "| [Loss](losses.md) | Arguments and defaults |\n|---|---|\n"


def reference() -> str:
    networks = {name: kind.contract.settings for name, kind in names.networks().items()}
    networks["spandrel"] = through_spandrel.Settings
    sections = {"The run": _table(DehazeOptions)}
    sections["`datasets.*`"] = _table(HazeSettings)
    for name, group in DATASET_SETTINGS.items():
        sections[f"`datasets.*`, for `{name}`"] = _table(group, HazeSettings)
    rows = (row for name, settings in networks.items() if settings for row in _rows(settings, f"{name}."))
    sections["`network_g`, by its `type`"] = _SETTINGS_HEADER + "".join(rows)
    sections["`train.*_opt`"] = _LOSSES_HEADER + "".join(map(_loss_row, names.losses()))
    return _INTRODUCTION + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())


def _table(group: type[BaseModel], base: type[BaseModel] | None = None) -> str:
    """Leave out the keys that `group` inherits from `base`."""
    inherited = base.model_fields.keys() - inspect.get_annotations(group) if base else ()
    return _SETTINGS_HEADER + "".join(_rows(group, skip=inherited))


def _loss_row(loss: type) -> str:
    arguments = (f"`{name}: {_as_yaml(p.default)}`" for name, p in inspect.signature(loss).parameters.items())
    return f"| `{loss.__name__}` | {', '.join(arguments)} |\n"


def _rows(
    group: type[BaseModel], prefix: str = "", skip: Collection[str] = (), may_change: bool = False
) -> Iterator[str]:
    for name, field in group.model_fields.items():
        nested = section_type(field)
        marks = marks_of(field)
        is_free = (may_change or Mark.MAY_CHANGE in marks) and Mark.COMPARED_BY_EFFECT not in marks
        if nested is not None and name not in skip and not field.description:
            yield from _rows(nested, f"{prefix}{name}.", may_change=is_free)
        elif not field.exclude and name not in skip:
            yield f"| `{prefix}{name}`{' ↻' if is_free else ''} | {_default(field)} | {_meaning(field)} |\n"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, dict):
        value = value.get("type", list(value))
    return f"`{_as_yaml(value)}`"


def _as_yaml(value: Any) -> str:
    return json.dumps(dict(value) if isinstance(value, Mapping) else value).replace('"', "").replace("null", "~")


def _meaning(field: FieldInfo) -> str:
    choices = [f"`{choice}`" for choice in get_args(field.annotation) if isinstance(choice, str)]
    listed = f" ({', '.join(choices)})" if any(x not in (field.description or "") for x in choices[1:]) else ""
    return " ".join(f"{field.description or ''}{listed}".split()).replace("|", r"\|")


if __name__ == "__main__":
    print(reference(), end="")
