"""The register of our metrics. Each enters it through the decorator above its function: see docs/metrics.md."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .scoring import Better

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class ShortName:
    """A name for `--metrics` and `val.metrics`, with the way in which tables show its scores."""

    name: str
    label: str
    """The title of its column."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The keys of the section that it stands for, other than `type`."""
    decimals: int | None = None
    """By default, they suit the size of the scores."""
    caption: str | None = None
    """The format of one image's score, such as `{:.2f} dB`. By default, that is the label and the number."""


METRICS: list[Callable[..., Any]] = []
"""Our functions, for BasicSR's METRIC_REGISTRY."""
SHORT_NAMES: dict[str, ShortName] = {}
SECTIONS: dict[str, dict[str, Any]] = {}
"""The section of an option file that each short name stands for."""
DIRECTIONS: dict[str, Better] = {}
"""Which way is better, by the function's name."""
BACKENDS: dict[str, Callable[[], Any]] = {}
"""By the function's name: what imports the optional library that does its work."""


def register_metric(
    *short_names: ShortName, better: Better, backend: Callable[[], Any] | None = None
) -> Callable[[Function], Function]:
    """Register the decorated function under its own name and under `short_names`.

    `backend` imports and returns the function of an optional library, if the metric needs one. It is called as soon as
    the metric is chosen, so that a missing library shows before training starts.
    """

    def register(function: Function) -> Function:
        if function.__name__ in DIRECTIONS:
            raise ValueError(f"two metrics are called {function.__name__}")
        describe_metric(function.__name__, *short_names, better=better)
        METRICS.append(function)
        if backend is not None:
            BACKENDS[function.__name__] = backend
        return function

    return register


def describe_metric(kind: str, *short_names: ShortName, better: Better) -> None:
    """Record the direction and the short names of the metric whose `type` is `kind`."""
    for short_name in short_names:
        add_short_name(kind, short_name)
    DIRECTIONS[kind] = better


def add_short_name(kind: str, short_name: ShortName) -> None:
    if short_name.name in SHORT_NAMES:
        raise ValueError(f"two metrics have the short name {short_name.name}")
    SHORT_NAMES[short_name.name] = short_name
    SECTIONS[short_name.name] = {"type": kind, **short_name.arguments}
