"""Whether a run is ours, and everything that stands between its option file and its first step."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..config import check_options, read_options
from ..config.schema import DATASET_SETTINGS, import_custom_section
from ..utils.errors import Faults
from .launch import gpus_per_process
from .registration import our_names


def our_options(args: argparse.Namespace, is_train: bool) -> dict[str, Any] | None:
    """The checked options, or None if they use none of our names. All their faults are raised together."""
    options = read_options(Path(args.opt), args.force_yml)
    faults = Faults()
    with faults.noted():
        import_custom_section(options)  # first, as it may bring a subclass of ours or take one of our names
    if not faults.found and not _uses_any(options, our_names()):
        return None
    with faults.noted():
        checked = check_options(options, is_train)
    if faults.found:
        _add_this_machines_faults(options, args.launcher, faults)
    faults.raise_any(args.opt)
    return checked


def _uses_any(options: Any, names: Collection[str]) -> bool:
    if not isinstance(options, dict):
        return False
    named = any(str(options.get(key)) in names for key in ("type", "model_type"))
    return named or any(_uses_any(value, names) for value in options.values())


def _add_this_machines_faults(options: dict[str, Any], launcher: str, faults: Faults) -> None:
    """What would stop the run next. With sound options, the steps that meet these explain them more fully."""
    num_gpu = options.get("num_gpu", "auto")
    if num_gpu == "auto" or isinstance(num_gpu, int):
        with faults.noted():
            gpus_per_process(num_gpu, launcher)
    sets = options.get("datasets")
    for name, section in sets.items() if isinstance(sets, dict) else ():
        if isinstance(section, dict) and str(section.get("type")) in DATASET_SETTINGS:
            for key, root in section.items():
                if str(key).startswith("dataroot") and isinstance(root, str) and not Path(root).expanduser().exists():
                    faults.add(f"datasets.{name}.{key}: {root} does not exist")
