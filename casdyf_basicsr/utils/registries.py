"""Looking names up in BasicSR's registries."""

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args

from .checked import unknown
from .errors import CasdyfError, one_line

Kind = Literal["ARCH", "LOSS", "DATASET", "METRIC", "MODEL"]
KINDS: tuple[Kind, ...] = get_args(Kind)


def lookup(kind: Kind, name: object, at: str) -> Any:
    """Return what is registered as `name`. `at` is the key in the options that names it, for errors."""
    try:
        import_module("basicsr.utils.registry")  # slow, and our own networks alone don't need it
    except ImportError as error:
        raise CasdyfError(f"{at}: {name!r} needs BasicSR's registries: {one_line(error)}") from error
    members = registered(kind)
    if not isinstance(name, str) or name not in members:
        advice = unused_checkout() or "your own classes need custom_imports"
        raise CasdyfError(f"{at}: {unknown('type', name, members)} ({advice})")
    return members[name]


def unused_checkout() -> str:
    """Return a warning if the running script lies in another copy of BasicSR than the one that it imported."""
    script = _file_of("__main__")
    library = _file_of("basicsr")
    if script.parent.name != "basicsr" or script.parent == library.parent:
        return ""
    return f"{script} uses {library.parent}, not its own BasicSR. To run your checkout's code, pip install -e it"


def _file_of(module: str) -> Path:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file or "").resolve()


def registered(kind: Kind) -> dict[str, Any]:
    """Return a registry's entries by name. This doesn't import BasicSR, so it is empty until something else has."""
    registry = getattr(sys.modules.get("basicsr.utils.registry"), f"{kind}_REGISTRY", ())
    members = dict(iter(registry))  # it has `keys`, so without `iter` it would be taken for a mapping
    # BasicSR adds the suffix to names that its own plugins register too.
    return {name.removesuffix("_basicsr"): member for name, member in members.items()} | members


def arguments_of(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return a section of the options without the keys that are not arguments of its class or function."""
    return {key: value for key, value in section.items() if key not in ("type", "better")}
