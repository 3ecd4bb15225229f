"""What a comparison is asked to do, from the command line or an option file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from ...config.schema import CustomImports
from ...utils.checked import Checked
from ...utils.errors import CasdyfError

INPUT, DCP = "input", "dcp"


class CompareSettings(Checked):
    hazy: str
    """The hazy images: a folder or an LMDB."""
    clear: str
    """Their clear partners."""
    split: str = "all"
    """As for a data set, such as `last_5`."""
    sources: dict[str, str] = Field(min_length=1)
    """Names, each with a checkpoint, a folder of results, or `dcp`. Differences are taken from the first."""
    out: str = "results/compare"
    """The folder to write to."""
    paper: Literal["sots-indoor", "sots-outdoor", "haze4k", "dense-haze", "o-haze"] | None = None
    """Also show the figures that the paper reports for this set."""
    custom_imports: CustomImports | None = None

    @field_validator("sources")
    @classmethod
    def _names_are_free(cls, sources: dict[str, str]) -> dict[str, str]:
        if INPUT in sources or "" in sources:
            raise ValueError(f"each source needs a name, and {INPUT!r} is the hazy input's")
        return sources


def parse_sources(arguments: Sequence[str]) -> dict[str, str]:
    """`NAME=SOURCE`, where either side may hold a `=` of its own; or a source alone, named after itself."""
    sources: dict[str, str] = {}
    for argument in arguments:
        readings = [(argument[:at], argument[at + 1 :]) for at, sign in enumerate(argument) if sign == "=" and at]
        readings.append((Path(argument).stem, argument))
        existing = (reading for reading in readings if reading[1] == DCP or Path(reading[1]).expanduser().exists())
        name, source = next(existing, readings[0])
        if name in sources:
            raise CasdyfError(f"Two sources are called {name!r}. Name each, as in NAME={source}.")
        sources[name] = source
    return sources
