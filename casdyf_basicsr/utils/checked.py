"""The base of every group of settings, and the messages for mistakes in one."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from .errors import CasdyfError


class Checked(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        protected_namespaces=(),
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and cls.model_config["extra"] == "forbid":
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return values


def _folder_name(name: str) -> str:
    if not name.strip(". ") or set(name) & set("/\\\0"):
        raise ValueError(f"{name!r} must be usable as a folder's name")
    return name


FolderName = Annotated[str, AfterValidator(_folder_name)]
Group = TypeVar("Group", bound=BaseModel)


def check(group: type[Group], values: Any, at: str) -> Group:
    """`at` is where `values` stand in the option file, such as `datasets.train`."""
    try:
        return group.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(str(part) for part in (at, *problem["loc"]) if part != "")
            given = "" if problem["type"] in ("missing", "value_error") else f", not {problem['input']!r}"
            problems.append(f"{key or 'top level'}: {problem['msg'].removeprefix('Value error, ')}{given}")
        raise CasdyfError("; ".join(problems)) from None


def check_arguments(
    function: Callable[..., Any], arguments: Mapping[str, Any], at: str, supplied: Collection[str] = ()
) -> None:
    """For classes and functions without a schema, by their signature. The caller will add those named in `supplied`."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in supplied]
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    for key in arguments.keys() - named.keys():
        if not takes_any or get_close_matches(str(key), named, cutoff=0.85):
            raise CasdyfError(f"{at}: {unknown('key', key, named)}")
    for name, parameter in named.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise CasdyfError(f"{at}.{name}: Field required")
        choices = get_args(parameter.annotation) if get_origin(parameter.annotation) is Literal else None
        if name in arguments and choices and arguments[name] not in choices:
            raise CasdyfError(f"{at}.{name}: {unknown('value', arguments[name], map(str, choices))}")
        if type(parameter.default) in (int, float) and isinstance(arguments.get(name), str):
            raise CasdyfError(f"{at}.{name}: expected a number, not {arguments[name]!r}")


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    known = sorted(known)
    close = [x for x in known if x.casefold() == str(name).casefold()] or get_close_matches(str(name), known, 1)
    return f"unknown {kind} {name!r}; " + (
        f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    )
