"""Hashes of all that a score depends on, so that a kept score is used only while it is still true."""

import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from torch import nn

from ...archs import declared
from ...metrics.scoring import Metric, Sample
from ...utils.hashing import digest
from ...utils.modules import PACKAGE, user_modules
from ...utils.source_hash import source_hash
from ...weights import probe

_STOCK = {"casdyf_basicsr", "basicsr", "torch", "pyiqa", "pyfade", "spandrel"}
_LIBRARIES = "torch", "torchvision", "numpy", "skimage", "cv2"
_SCORING_CODE = ("archs", "data", "fast", "images", "inference.py", "metrics", "photo", "tools", "utils", "weights")


def network_hash(network: nn.Module, section: Mapping[str, Any] | None) -> str:
    """Cover its loaded weights, settings and code, and what it computes, which no reading of code can tell."""
    classes = {kind for module in network.modules() for kind in type(module).__mro__[:-1]}
    weights = [part for entry in network.state_dict().items() for part in entry]
    output = probe.output(network)  # first, since running it may import more
    return digest(type(network).__name__, section, declared(network).normalisation, output, _code(classes), *weights)


def metric_hash(metric: Metric) -> str:
    """Cover its code, its arguments, any file that an argument names, and its value on a seeded pair of images."""
    named = [x for x in metric.arguments.values() if isinstance(x, str) and os.path.isfile(x)]  # noqa: PTH113
    files = [Path(name).read_bytes() for name in named]
    function, value = getattr(metric.function, "func", metric.function), None  # it may be a functools.partial
    if _package(function) not in _STOCK:
        result, clear = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
        with suppress(Exception):  # a metric may refuse these images
            value = metric.value(Sample(result, clear, clear, "", torch.device("cpu"))).tobytes()
    name, bound = getattr(function, "__qualname__", ""), getattr(metric.function, "keywords", None)
    return digest(name, bound, value, _code([function]), metric.arguments, metric.against_input, *files)


@cache
def software_hash() -> str:
    """Cover the part of this package that a score depends on, and the versions of the libraries that compute for it."""
    versions = [import_module(name).__version__ for name in _LIBRARIES]
    files = [file for file in sorted(PACKAGE.rglob("*.py")) if file.relative_to(PACKAGE).parts[0] in _SCORING_CODE]
    return digest(versions, *(source_hash(file.read_bytes()) for file in files))


def user_code_hash(modules: Collection[str]) -> str:
    """Cover all of the user's imported files, if there are any `modules` through which they can act."""
    files = user_modules({name.partition(".")[0] for name in modules}) if modules else {}
    return digest(*(source_hash(files[name].read_bytes()) for name in sorted(files)))


def _code(definitions: Collection[Any]) -> str:
    """Hash the user's imported files, and the versions of the packages that define these classes or functions."""
    modules = [sys.modules.get(definition.__module__) for definition in definitions]
    if not all(Path(getattr(module, "__file__", None) or "").is_file() for module in modules):
        return uuid4().hex  # its source is unknown, as in a notebook, so it never counts as unchanged
    packages = sorted(set(map(_package, definitions)))
    versions = [getattr(sys.modules.get(package), "__version__", "") for package in packages]
    return digest(versions, user_code_hash(set(packages) - _STOCK))


def _package(definition: Any) -> str:
    return definition.__module__.partition(".")[0]
