"""A metric's two stages: it measures each result, and then scores the whole set."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..utils.errors import CasdyfError, one_line

logger = logging.getLogger("basicsr")
Scores = dict[str, float | None]
"""None where a metric is undefined, as NIQE is on a black frame."""
Better = Literal["higher", "lower"]
Cache = Callable[[Sequence[object], Callable[[], np.ndarray]], np.ndarray]
"""Takes all that an array depends on, and the function that computes it."""


@dataclass(frozen=True)
class Sample:
    """What a metric may look at. The images are 3×H×W RGB in [0, 1]."""

    result: Tensor
    hazy: Tensor
    clear: Tensor | None
    name: str
    """The hazy image's path within its set."""
    device: torch.device
    """Where a learned metric runs."""
    cached: Cache = lambda _, compute: compute()
    """For a slow step that depends on less than the score does."""


class DrawnBox(NamedTuple):
    """A labelled or detected object, as a report draws it."""

    kind: Literal["label", "right", "wrong"]
    text: str
    corners: tuple[float, float, float, float]


@dataclass
class Metric:
    """A metric with its arguments, ready to score. `choosing.open_metric` builds it."""

    measure: Callable[[Sample], Any]
    """Returns the image's score, or with `summarize` any array of numbers."""
    needs_clear: bool
    better: Better | None
    """None if it is unknown."""
    function: Any
    """The function or class that does the work. With `arguments`, it tells this metric from another."""
    arguments: Mapping[str, Any]
    summarize: Callable[[Sequence[np.ndarray]], float | Mapping[str, float]] | None = None
    """Scores a whole set from its images' values, in place of an average. Of several scores, the first is the set's."""
    against_input: bool = False
    """Its reference is the hazy input, not the clear image."""
    name: str = ""
    label: str = ""
    """The title of its column. `registry.ShortName` explains the next two."""
    decimals: int | None = None
    caption: str | None = None
    description: str = ""
    """For a report's protocol."""

    @property
    def lower_is_better(self) -> bool:
        return self.better == "lower"

    def value(self, sample: Sample) -> np.ndarray:
        """Measure one result."""
        if self.against_input:
            sample = replace(sample, clear=sample.hazy)
        if sample.device.type != "cuda":  # many learned metrics use float64, which MPS lacks
            sample = replace(sample, device=torch.device("cpu"))
        with self._named_errors(sample.name):
            value = self.measure(sample)
            return np.array(value if self.summarize else float(value), float)

    def image_score(self, value: np.ndarray) -> float | None:
        """Score one image, as a set of its own. Return None if that is undefined."""
        with suppress(CasdyfError):  # a statistic of a set may need several images
            score = self.set_scores([value])[self.name] if self.summarize else float(value)
            return None if math.isnan(score) else score
        return None

    def set_scores(self, values: Sequence[np.ndarray]) -> dict[str, float]:
        """Return the set's score under the metric's name, and any parts of it as `NAME/PART`."""
        if self.summarize is None:
            defined = [float(value) for value in values if not np.isnan(value)]
            if len(defined) < len(values):
                count = f"{len(defined)} of {len(values)}"
                logger.warning(f"{self.name} is averaged over {count} images: it is undefined on the rest.")
            return {self.name: fmean(defined or [math.nan])}
        with self._named_errors("the whole set"):
            scores = self.summarize([value.copy() for value in values])
            if not isinstance(scores, Mapping):
                return {self.name: float(scores)}
            (_, whole), *parts = scores.items()
            return {self.name: float(whole)} | {f"{self.name}/{part}": float(score) for part, score in parts}

    def check_image(self, name: str, height: int, width: int) -> list[str]:
        """Raise if an image of this name and size can't be scored. Return any warnings about it."""
        return []

    def boxes(self, value: np.ndarray) -> list[DrawnBox]:
        """Return what a report should draw on the image that has this value."""
        return []

    @contextmanager
    def _named_errors(self, subject: str) -> Iterator[None]:
        try:
            yield
        except CasdyfError as error:
            raise CasdyfError(f"{subject} {error}") from error
        except Exception as error:  # a metric may be anyone's code, and a run must still save before it stops
            reason = f"{type(error).__name__}: {one_line(error)}"
            raise CasdyfError(f"Cannot compute {self.name} for {subject}: {reason}") from error
