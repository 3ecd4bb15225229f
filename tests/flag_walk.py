"""Finding every flag of every command, and every key of `compare`'s option file."""

import argparse
from dataclasses import dataclass
from enum import Enum
from typing import Literal, get_args, get_origin, get_type_hints
from unittest.mock import patch

import typer
from pydantic import BaseModel

from casdyf_basicsr.cli import app
from casdyf_basicsr.host.parsing import parse_arguments
from casdyf_basicsr.tools.compare.settings import CompareSettings

COMPARE_FILE = "compare.yml"
"""It counts as a command, whose flags are dotted keys. Each of its sets and sources is called `a`."""


@dataclass(frozen=True)
class Flag:
    command: str
    name: str
    """Such as `--out`, `INPUTS` for an argument, or `sets.a.split` for a key."""
    is_boolean: bool = False
    negation: str | None = None
    """Such as `--no-costs`."""
    choices: tuple = ()
    """All but the default."""
    repeats: bool = False
    per_set: bool = False
    """Its value may start with `SET=`."""

    @property
    def is_option(self):
        return self.name.startswith("-")

    @property
    def word(self):
        """What a flag and its key have in common, such as `self_ensemble`."""
        return self.name.lstrip("-").rpartition(".")[2].replace("-", "_")

    def __str__(self):
        return f"{self.command} {self.name}"


def all_flags():
    """By command, and then by name."""
    group = typer.main.get_command(app)
    assert not group.params, "`casdyf` has a flag of its own, which nothing tries"
    found = [flag for name, command in group.commands.items() for flag in _of_command(name, command)]
    found += _keys(CompareSettings)
    return {name: {x.name: x for x in found if x.command == name} for name in (*group.commands, COMPARE_FILE)}


def _of_command(name, command):
    annotations = get_type_hints(command.callback)
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            yield Flag(name, parameter.name.upper())
            continue
        yield Flag(
            name,
            max(parameter.opts, key=len),
            is_boolean=parameter.is_flag,
            negation=next(iter(parameter.secondary_opts), None),
            choices=_choices(annotations[parameter.name], parameter.default),
            repeats=parameter.multiple,
            per_set=(parameter.metavar or "").startswith("[SET=]"),
        )
    if command.context_settings.get("ignore_unknown_options"):
        yield from _passed_to_basicsr(name)


def _passed_to_basicsr(command):
    with patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=InterruptedError) as spy:
        try:
            parse_arguments([])
        except InterruptedError:
            parser = spy.call_args.args[0]
    for action in parser._actions:
        if action.dest != "help":
            choices = tuple(choice for choice in action.choices or () if choice != action.default)
            repeats = isinstance(action.default, list)
            yield Flag(command, action.option_strings[0], action.nargs == 0, choices=choices, repeats=repeats)


def _keys(group, at=""):
    for key, field in group.model_fields.items():
        parts = list(_parts(field.annotation))
        sections = [part for part in parts if isinstance(part, type) and issubclass(part, BaseModel)]
        if sections:
            yield from _keys(sections[0], f"{at}{key}.a." if get_origin(field.annotation) is dict else f"{at}{key}.")
        else:
            yield Flag(COMPARE_FILE, at + key, bool in parts, choices=_choices(field.annotation, field.default))


def _choices(annotation, default):
    values = []
    for part in _parts(annotation):
        if get_origin(part) is Literal:
            values += get_args(part)
        elif isinstance(part, type) and issubclass(part, Enum):
            values += [member.value for member in part]
    return tuple(value for value in values if value != getattr(default, "value", default))


def _parts(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)
