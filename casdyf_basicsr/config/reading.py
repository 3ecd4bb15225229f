"""From an option file, its `_base_` files and `--force_yml` to one mapping."""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from mmengine import Config

from ..utils.errors import CasdyfError, one_line

_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # YAML 1.1 reads 4e-4 as text
_TEXT_KEY = re.compile(r"name|suffix|dataroot_.*|pretrain_network_.*|resume_state|.*_root|hazy|clear|out")


def read_options(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """`overrides` are like `train:optim_g:lr=1e-4`."""
    _check_syntax(path, ())
    try:
        options = Config.fromfile(path, import_custom_modules=False, lazy_import=False).to_dict()
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise CasdyfError(f"{path}: {one_line(error)}") from error
    for override in overrides:
        _override(options, override)
    return _with_numbers(options)


def import_custom(modules: Sequence[str]) -> None:
    """Modules in the working directory are found too, as they are under `python -m`."""
    sys.path.append(str(Path.cwd()))
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise CasdyfError(f"custom_imports: cannot import {module}: {one_line(error)}") from error


class _StrictLoader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: the key {key.value!r} is given twice")
            seen.add(str(key.value))
        return node


def _check_syntax(path: Path, children: tuple[Path, ...]) -> None:
    """What mmengine would let pass, or report without the file's name."""
    if path.resolve() in children:
        raise CasdyfError(f"{path} is its own _base_.")
    try:
        content = yaml.load(path.read_text(encoding="utf-8-sig"), _StrictLoader)
    except OSError as error:
        hint = "" if children else " `casdyf options DIR` copies out the shipped option files."
        raise CasdyfError(f"Cannot read {path}: {error.strerror}.{hint}") from error
    except UnicodeDecodeError as error:
        raise CasdyfError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        raise CasdyfError(f"{path}: {one_line(error)}") from error
    if not isinstance(content, dict):
        raise CasdyfError(f"{path} is no option file: expected keys and values.")
    if path.suffix not in (".yml", ".yaml"):  # mmengine picks its reader by this
        raise CasdyfError(f"{path}: rename it to end in .yml or .yaml, in lower case.")
    bases = content.get("_base_", [])
    for base in bases if isinstance(bases, list) else [bases]:
        _check_syntax(path.parent / str(base), (*children, path.resolve()))


def _override(options: dict[str, Any], override: str) -> None:
    keys, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise CasdyfError(f"--force_yml {override}: expected KEY:SUBKEY=VALUE, such as train:total_iter=1000.")
    *parents, key = keys.split(":")
    section = options
    for parent in parents:
        if section.get(parent) is None:
            section[parent] = {}
        section = section[parent]
        if not isinstance(section, dict):
            raise CasdyfError(f"--force_yml {override}: {parent} is a value, not a section.")
    try:
        if text.lower() in ("~", "none", "null"):
            section[key] = None
        else:
            section[key] = text if _TEXT_KEY.fullmatch(key) else yaml.safe_load(text.replace("!!float", "!!float "))
    except (yaml.YAMLError, ValueError) as error:
        raise CasdyfError(f"--force_yml {override}: {one_line(error)}") from error


def _with_numbers(value: Any, key: object = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_numbers(item, name) for name, item in value.items() if name != "_delete_"}
    if isinstance(value, list):
        return [_with_numbers(item, key) for item in value]
    is_number = isinstance(value, str) and _EXPONENT.fullmatch(value) and not _TEXT_KEY.fullmatch(str(key))
    return float(value) if is_number else value
