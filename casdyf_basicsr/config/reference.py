"""docs/options.md, made from the schema."""

import json
from collections.abc import Collection, Iterator
from typing import get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ..archs.casdyf.settings import Settings
from ..data.paired_settings import PairedSettings
from ..data.settings import HazeSettings
from ..data.synthetic_settings import SyntheticSettings
from .schema import DehazeRun

_INTRODUCTION = """# Options

<!-- Made by: python -m casdyf_basicsr.config.reference > docs/options.md -->

An option file is YAML in UTF-8, with BasicSR's key names wherever it has one. `_base_: other.yml` inherits from a file
beside it, and `_delete_: true` in a section replaces the inherited section whole. `--force_yml train:optim_g:lr=1e-4`
sets any key. Paths are relative to the working directory. An unknown or doubled key is an error.

BasicSR's `use_shuffle`, `prefetch_mode`, `num_prefetch_queue`, `pin_memory`, `persistent_workers` and
`find_unused_parameters` are accepted and change nothing: the loader always shuffles, prefetches and keeps its workers.
"""


def reference() -> str:
    sections = {
        "The run": _rows(DehazeRun),
        "`network_g`, for `CasDyFNet`": _rows(Settings),
        "`datasets.*`": _rows(HazeSettings),
        "`datasets.*`, for `PairedHazeDataset`": _rows(PairedSettings, skip=HazeSettings.model_fields),
        "`datasets.*`, for `SyntheticHazeDataset`": _rows(SyntheticSettings, skip=HazeSettings.model_fields),
    }
    tables = (
        f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
        for title, rows in sections.items()
    )
    return _INTRODUCTION + "".join(tables)


def _rows(group: type[BaseModel], prefix: str = "", skip: Collection[str] = ()) -> Iterator[str]:
    for name, field in group.model_fields.items():
        kinds = [kind for kind in (field.annotation, *get_args(field.annotation)) if isinstance(kind, type)]
        nested = next((kind for kind in kinds if issubclass(kind, BaseModel)), None)
        if nested is not None and name not in skip:
            yield from _rows(nested, f"{prefix}{name}.")
        elif not field.exclude and name not in skip:
            yield f"| `{prefix}{name}` | {_default(field)} | {_meaning(field)} |\n"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, dict):
        value = value.get("type", list(value))
    return "`{}`".format(json.dumps(value).replace('"', "").replace("null", "~"))


def _meaning(field: FieldInfo) -> str:
    choices = [f"`{choice}`" for choice in get_args(field.annotation) if isinstance(choice, str)]
    listed = f" One of {', '.join(choices)}." if len(choices) > 1 else ""
    return " ".join(f"{field.description or ''}{listed}".split())


if __name__ == "__main__":
    print(reference(), end="")
