"""The register of twins.

A twin is a function that computes what a part's `forward` does, but faster. It takes the part and its channels-last
inputs, and reads the part's parameters. It runs only if nothing in the part was changed, down to its last layer.
In strips it may overwrite its inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import nn

from .recompute import checkpointed, is_recomputed

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Twin:
    function: Callable[..., Any]
    arguments: Callable[[Any], dict[str, Any]]
    """From a part to the arguments that built it."""


# By name, so that renaming or deleting one of the network's classes breaks no import here.
TWINS: dict[str, Twin] = {}


def twin_of(name: str, arguments: Callable[[Any], dict[str, Any]]) -> Callable[[Function], Function]:
    """Register the decorated function as the twin of the class called `name`."""

    def register(function: Function) -> Function:
        TWINS[name] = Twin(function, arguments)
        return function

    return register


def run(part: nn.Module, *inputs: Any, **options: Any) -> Any:
    """Call the twin of an unchanged part."""
    function = TWINS[type(part).__name__].function
    if is_recomputed(part):
        function = checkpointed(function)
    return function(part, *inputs, **options)
