"""What a field of the options says about itself, as in `total_iter: Annotated[int, Mark.MAY_CHANGE]`.

A field without a mark is part of the experiment: --auto_resume refuses a change to it. A section's marks hold for all
of its keys.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class Mark(Enum):
    MAY_CHANGE = auto()
    """--auto_resume accepts another value."""
    COMPARED_BY_EFFECT = auto()
    """Resuming compares what it leads to, such as the images in a folder, and not the value itself."""
    NOT_THE_RECIPE = auto()
    """Runs that differ only in such keys are seeds of one method."""
    ONLY_IN_TRAINING = auto()
    """A validation or test set would not read it."""
    COUNTS_STEPS = auto()
    """It is a number of steps, or a list of them, which --minutes scales."""
    COUNTS_STEPS_OF_PARTS = auto()
    """The same, for the lengths of parts that follow each other."""


@dataclass(frozen=True)
class ForEachStage:
    """Marks a list that has one value for each stage of a run. `replaces` is the key that holds without stages."""

    replaces: str | None = None


def marks_of(field: FieldInfo | None) -> frozenset[Mark]:
    return frozenset() if field is None else frozenset(mark for mark in field.metadata if isinstance(mark, Mark))


def section_type(field: FieldInfo | None) -> type[BaseModel] | None:
    """Return the schema of the section that `field` holds, or None if it holds a plain value."""
    kinds = () if field is None else (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def keys_marked(schema: type[BaseModel], mark: Mark) -> Iterator[tuple[str, ...]]:
    """Yield the path of each key that has `mark`, in `schema` and in its sections."""
    for name, field in schema.model_fields.items():
        if mark in marks_of(field):
            yield (name,)
        elif section := section_type(field):
            yield from ((name, *path) for path in keys_marked(section, mark))


def staged_keys(schema: type[BaseModel]) -> dict[str, str | None]:
    """Return the keys that are marked `ForEachStage`, each with the key that it replaces."""
    fields = schema.model_fields.items()
    return {name: mark.replaces for name, field in fields for mark in field.metadata if isinstance(mark, ForEachStage)}
