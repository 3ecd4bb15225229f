"""Merging command-line arguments into an option file's values."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...utils.checked import unknown
from ...utils.errors import CasdyfError
from ..naming import default_name, for_one_of, name_and_source, network_sections

Values = dict[str, Any]


def with_sources(values: Values, arguments: Sequence[str], networks: Sequence[str], ensembles: Sequence[str]) -> Values:
    """Add the `NAME=SOURCE`, `--network` and `--self-ensemble` arguments. A repeated name collects its seeds."""
    given: dict[str, list[str]] = {}
    unnamed = set()
    for argument in arguments:
        name, source = name_and_source(argument)
        if name is None:
            unnamed.add(name := default_name(source))
        if name in given and name in unnamed:
            raise CasdyfError(f"Two sources are called {name!r}. Name each, as in NAME={source}; seeds share a name.")
        given.setdefault(name, []).append(source)
    sources: Any = given or values.get("sources") or {}
    if (networks or ensembles) and isinstance(sources, dict):
        sources = {key: dict(x) if isinstance(x, dict) else {"path": x} for key, x in sources.items()}
        names = {*sources, *(key.rpartition("@")[0] for key in sources if "@" in key)}
        chosen: list[tuple[Any, ...]] = [("network_g", *x) for x in sorted(network_sections(networks, names).items())]
        sizes = [for_one_of(argument, names) for argument in ensembles]
        _refuse_repeats("--self-ensemble", [name for name, _ in sizes])
        for name, copies in sorted(sizes, key=lambda x: x[0] or ""):
            if not copies.isdecimal():
                raise CasdyfError(f"--self-ensemble {copies}: expected N or NAME=N, of the names {', '.join(names)}")
            chosen.append(("self_ensemble", name, int(copies)))
        for setting, name, value in chosen:
            for key in sources:
                if name in (None, key, key.rpartition("@")[0]):
                    sources[key][setting] = value
    return values | {"sources": sources}


def with_sets(values: Values, hazy: Sequence[str], others: Mapping[str, Sequence[str] | None]) -> Values:
    """Replace the sets by those of `hazy`. The `others` are `SET=VALUE`, one value for all, or one for each."""
    values, named = dict(values), [name_and_source(argument) for argument in hazy]
    if len(named) == 1 and named[0][0] is None:
        values |= {"hazy": named[0][1], "sets": {}}
    elif named:
        sets = {name or Path(folder).absolute().parent.name: {"hazy": folder} for name, folder in named}
        if len(sets) < len(named):
            raise CasdyfError("Two test sets have one name. Name each, as in --hazy NAME=FOLDER.")
        values |= {"hazy": None, "clear": None, "sets": sets}
    sets = values.get("sets") or {}
    if not isinstance(sets, dict) or not all(isinstance(x, dict) for x in sets.values()):
        raise CasdyfError("sets: expected names, each with its hazy and clear")
    for key, arguments in others.items():
        option = f"--{key.replace('_', '-')}"
        given = [for_one_of(argument, sets) for argument in arguments or ()]
        if key in ("metrics", "classes"):  # they add up, as if given with commas
            given = [(name, ",".join(x for own, x in given if own == name)) for name in dict(given)]
            if mistyped := [x.partition("=")[0] for _, x in given if "=" in x and key == "metrics"]:
                raise CasdyfError(f"--metrics: {unknown('set', mistyped[0].rpartition(',')[2], sets)}")
        free = [value for name, value in given if name is None]
        if len(free) == len(given) == len(sets):
            given = list(zip(sets, free, strict=True))
        elif len(free) > 1 or (free and sets and key in ("clear", "labels")):
            raise CasdyfError(f"{option} {free[-1]}: say which set it is for, as in --hazy SET=... {option} SET=...")
        _refuse_repeats(option, [name for name, _ in given])
        for name, value in sorted(given, key=lambda entry: entry[0] is not None):
            for section in [sets[name]] if name is not None else sets.values() or [values]:
                section[key] = value
    return values


def _refuse_repeats(option: str, names: Sequence[str | None]) -> None:
    """`names` says what each value of `option` is for. None stands for all."""
    for name in names:
        if names.count(name) > 1:
            raise CasdyfError(f"{option} is given twice for {name or 'all'}.")
