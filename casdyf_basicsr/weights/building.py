"""From a `network_g` section to a network, and back."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

from torch import nn

from .. import names
from ..archs import bare, declared
from ..archs.spec import Weights
from ..archs.through_spandrel import Spandrel
from ..fast import plain
from ..utils.checked import check
from ..utils.errors import CasdyfError, one_line
from ..utils.registries import arguments_of, lookup, registered

SPANDREL = "spandrel"
Section = dict[str, Any]


def known_networks() -> dict[str, Any]:
    """Return our networks and those registered so far. A user's class wins over one of ours with its name."""
    return names.networks() | {SPANDREL: Spandrel} | registered("ARCH")


def architecture(name: object, at: str = "network_g") -> type[nn.Module]:
    """Return the network class called `name`. `at` is the place in the options that an error names."""
    known = known_networks()
    return known[name] if isinstance(name, str) and name in known else lookup("ARCH", name, at)


def build_network(section: Mapping[str, Any], at: str = "network_g") -> nn.Module:
    kind = architecture(section.get("type"), at)
    arguments = arguments_of(section)
    if schema := declared(kind).settings:
        check(schema, arguments, at)
    try:
        return kind(**arguments)
    except (TypeError, ValueError, LookupError, ArithmeticError, AssertionError, RuntimeError) as error:
        raise CasdyfError(f"{at}: {one_line(error)}") from error


def describe(network: nn.Module, section: Mapping[str, Any] | None = None) -> Section:
    """Return the section that builds `network`. Our defaults are spelt out, so that a file never depends on them."""
    if isinstance(network, Spandrel):
        return {"type": SPANDREL, "architecture": network.architecture}
    module: Any = plain(bare(network))
    if type(module) in names.networks().values() and declared(module).settings:
        return {"type": type(module).__name__, **module.settings.model_dump(mode="json")}
    return json.loads(json.dumps(section))


def with_defaults(section: Mapping[str, Any], at: str) -> Section:
    """Return the arguments in `section` and its class's other defaults, as JSON values."""
    kind = architecture(section.get("type"), at)
    if schema := declared(kind).settings:
        return check(schema, arguments_of(section), at).model_dump(mode="json")
    parameters = inspect.signature(kind).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return json.loads(json.dumps(defaults | arguments_of(section), default=repr))


def recognise(weights: Weights, name: object = None) -> Section | None:
    """Infer the section from a state dict, by the first contract that recognises it, or by that of `name` alone.

    No two of our contracts recognise the same network's tensors (tests/archs/test_rivals.py), so their order is free.
    """
    for candidate, kind in known_networks().items():
        if name in (None, candidate):
            arguments = declared(kind).recognise(weights)
            if arguments is not None:
                return {"type": candidate, **arguments}
    return None
