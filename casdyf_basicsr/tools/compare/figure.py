"""The field's usual figure: a row for each image and a column for each method, with a box and its enlarged crop."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import splitext
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ...images import shrink, to_array
from ...utils.errors import CasdyfError
from .. import figures
from .outcomes import CAPTION
from .scores import Benchmark, deviations
from .settings import INPUT
from .tables import caption

DPI = 300
_STORED_SIDE = 640
_OUTLINE: dict[str, Any] = {"fill": False, "edgecolor": "#e8112d", "linewidth": 0.9, "clip_on": False}
# In inches.
_CELL, _GAP, _LINE, _LABEL = 1.5, 0.04, 0.17, 0.2
_TALLEST = 2 * _CELL


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Choice:
    benchmark: Benchmark
    index: int
    box: Box | None = None


@dataclass(frozen=True)
class Panel:
    whole: np.ndarray
    crop: np.ndarray
    caption: str


@dataclass(frozen=True)
class Row:
    set_name: str
    image: str
    size: tuple[int, int]
    box: Box
    panels: dict[str | None, Panel]
    """By name. The clear image is under None."""

    @property
    def argument(self) -> str:
        """What `--show` takes to draw this row again."""
        return f"{self.set_name}/" * bool(self.set_name) + f"{self.image}:{','.join(map(str, self.box))}"


def read_choice(text: str, benchmarks: Sequence[Benchmark]) -> Choice:
    """Parse `IMAGE` or `IMAGE:X,Y,WIDTH,HEIGHT`. The image may lack its extension, and may have `SET/` in front."""
    boxed = re.fullmatch(r"(.+):\s*(\d+),\s*(\d+),\s*(\d+),\s*(\d+)", text)
    wanted = boxed[1] if boxed else text
    listed = [(x, index, image) for x in benchmarks for index, image in enumerate(x.images)]
    found = [entry for entry in listed if wanted in (entry[2], f"{entry[0].name}/{entry[2]}")] or [
        entry for entry in listed if wanted in (splitext(entry[2])[0], f"{entry[0].name}/{splitext(entry[2])[0]}")
    ]
    if len(found) != 1:
        examples = " or ".join(f"{x.name}/{image}".removeprefix("/") for x, _, image in (found or listed)[:2])
        raise CasdyfError(
            f"--show {text}: {len(found) or 'no'} test images are called {wanted!r}. "
            f"Name one as in {examples}, with :X,Y,WIDTH,HEIGHT after it for a box."
        )
    benchmark, index, _ = found[0]
    if not boxed:
        return Choice(benchmark, index)
    box, (height, width) = Box(*map(int, boxed.groups()[1:])), benchmark.dataset[index]["lq"].shape[1:]
    if not (0 < box.width <= width - box.left and 0 < box.height <= height - box.top):
        raise CasdyfError(f"--show {text}: the box is empty, or reaches outside the image of {width}×{height}.")
    return Choice(benchmark, index, box)


def most_different(benchmarks: Sequence[Benchmark]) -> list[Choice]:
    """Pick each set's images on which the methods differ most, each of another scene."""
    choices = []
    for benchmark in benchmarks:
        by_scene: dict[int, Choice] = {}
        for index in np.argsort(-np.array(benchmark.disagreement), kind="stable").tolist():
            by_scene.setdefault(benchmark.scenes[index], Choice(benchmark, index))
        choices += list(by_scene.values())[: 3 if len(benchmarks) == 1 else 2]
    return choices


def make_row(choice: Choice) -> Row:
    """Crop and caption each method's picture of the chosen image. A name with several seeds shows its first."""
    benchmark, item = choice.benchmark, choice.benchmark.dataset[choice.index]
    images, captions = {}, {}
    for name in benchmark.entries:
        outcome = benchmark.outcome(name, choice.index, item)
        images[name] = outcome.picture
        psnr = outcome.values.get(CAPTION)
        captions[name] = caption(benchmark, name, choice.index) if psnr is None else f"{psnr:.2f} dB"
    height, width = images[INPUT].shape[:2]
    box = choice.box or _most_different_box(deviations(images), height, width)

    def panel(image: np.ndarray, text: str) -> Panel:
        crop = image[box.top : box.top + box.height, box.left : box.left + box.width]
        return Panel(shrink(image, _STORED_SIDE), shrink(crop, _STORED_SIDE), text)

    panels: dict[str | None, Panel] = {name: panel(image, captions[name]) for name, image in images.items()}
    if "gt" in item:
        panels[None] = panel(to_array(item["gt"]), "")
    return Row(benchmark.name, benchmark.images[choice.index], (height, width), box, panels)


def draw(rows: Sequence[Row], names: Sequence[str]) -> Figure:
    columns = [name for name in (INPUT, *names, None) if any(name in row.panels for row in rows)]
    titles = [textwrap.fill({INPUT: "Hazy", None: "Clear"}.get(name, name or ""), 19) for name in columns]
    labelled = len({row.set_name for row in rows}) > 1
    margin, header = _LABEL * labelled + _GAP, _LINE * max(title.count("\n") + 1 for title in titles) + _GAP
    heights = [(_height(*row.size), _height(row.box.height, row.box.width)) for row in rows]
    total = margin + len(columns) * (_CELL + _GAP), header + sum(sum(pair) + 2 * _GAP + _LINE for pair in heights)
    figure = Figure(total)

    def write(text: str, x: float, y: float, **style: Any) -> None:
        figure.text(x / total[0], 1 - y / total[1], "", fontsize=9, ha="center", **style).update(figures.plain(text))

    def place(image: np.ndarray, left: float, top: float, height: float, size: Sequence[int]) -> Axes:
        axis = figure.add_axes((left / total[0], 1 - (top + height) / total[1], _CELL / total[0], height / total[1]))
        axis.imshow(image, extent=(0, size[1], size[0], 0), interpolation="none" if len(image) < height * DPI else None)
        axis.set_axis_off()
        return axis

    lefts = [margin + number * (_CELL + _GAP) for number in range(len(columns))]
    for title, left in zip(titles, lefts, strict=True):
        write(title, left + _CELL / 2, header - _GAP, va="bottom")
    top = header
    for row, (upper, lower) in zip(rows, heights, strict=True):
        box, bottom = row.box, top + upper + _GAP / 2 + lower
        if labelled:
            write(row.set_name, _LABEL / 2, (top + bottom) / 2, va="center", rotation=90)
        for name, left in zip(columns, lefts, strict=True):
            if (panel := row.panels.get(name)) is not None:
                whole = place(panel.whole, left, top, upper, row.size)
                whole.add_patch(Rectangle(box[:2], box.width, box.height, **_OUTLINE))
                crop = place(panel.crop, left, bottom - lower, lower, (box.height, box.width))
                crop.add_patch(Rectangle((0, 0), box.width, box.height, **_OUTLINE))
                write(panel.caption, left + _CELL / 2, bottom + _GAP, va="top")
        top += upper + lower + 2 * _GAP + _LINE
    return figure


def _height(rows: int, columns: int) -> float:
    return min(_CELL * rows / columns, _TALLEST)


def _most_different_box(small_deviations: np.ndarray, height: int, width: int) -> Box:
    """Place a box, a quarter of the image's width and half as tall, where the methods differ most in detail.

    A difference that is even across the box doesn't count: it would pick blank sky, which needs no enlarging.
    """
    box_width = max(width // 4, 1)
    box_height = min(max(box_width // 2, 1), height)
    rows, columns = small_deviations.shape[1:3]
    window = max(box_width * columns // width, 1), max(box_height * rows // height, 1)

    def box_means(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, window, anchor=(0, 0))[: rows - window[1] + 1, : columns - window[0] + 1]

    variance = np.sum([box_means(x * x) - box_means(x) ** 2 for x in small_deviations], (0, 3))
    top, left = map(int, np.unravel_index(variance.argmax(), variance.shape))
    left, top = min(left * width // columns, width - box_width), min(top * height // rows, height - box_height)
    return Box(left, top, box_width, box_height)
