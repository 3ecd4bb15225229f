"""Resizing by matrices, to and from the picture inside a photo's borders.

Unlike PyTorch's own ways, these take a different crop for each image, and export to ONNX for any size.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..enlarging import indices, pixel_positions
from . import removal

LINES = 256
"""Borders are looked for with the image resized to this many rows and columns."""
_BLACK = 0.075  # video's black is 16/255
_WHITE = 0.98
_LEAST_CONTENT = 0.03  # of a line
_WIDEST_BORDER = 0.4 * LINES
# A bar is flat and ends in a step, which JPEG blurs over a few lines. A flat sky fades into the scene instead.
_FLAT = 0.004
_STEP = 0.02
_STEP_LINES = 4


class Span(NamedTuple):
    """Where each image's picture starts along one side, and its length: N×1×1×1, as shares of the side."""

    start: Tensor
    length: Tensor
    bars: tuple[Tensor, Tensor]
    """The widths of the bars of one colour before and after it, which may be 0."""


class Borders(NamedTuple):
    """Where the picture lies in each image of a batch."""

    rows: Tensor
    """The matrix that resizes the images to `LINES` rows."""
    columns: Tensor
    """The same for their columns."""
    down: Span
    across: Span


def inside_borders(image: Tensor, exact: bool = False) -> Borders:
    """Find the rows and columns of N×3×H×W images that lie within a letterbox or frame."""
    rows, columns = (averaging(LINES, length, image) for length in image.shape[2:])
    grey = rows @ removal.grey(image.detach()) @ columns.T
    content = ((grey > _BLACK) & (grey < _WHITE)).to(image.dtype)
    down = _span(grey, content.mean(3), exact)
    across = _span(grey.mT, content.mean(2), exact)
    return Borders(rows, columns, down, across)


def cropping(span: Span, cells: int) -> Tensor:
    """The N×1×`cells`×`LINES` matrix that resizes `span` by area."""
    edges = (indices(LINES + 1, span.start) / LINES - span.start) * (cells / span.length)
    return _overlaps(edges, cells)


def uncropping(span: Span, cells: int, size: int, blur: float) -> Tensor:
    """The N×1×`size`×`cells` matrix that spreads a map of `span` over the whole side, blurred by `blur` cells."""
    positions = ((indices(size, span.start)[:, None] + 0.5) / size - span.start) * (cells / span.length) - 0.5
    return _gaussian(positions, cells, blur)


def between_bars(span: Span, size: int) -> Tensor:
    """N×1×`size`×1: 0 for the cells of a map that only a bar's pixels are interpolated from, and else 1."""
    cells = indices(size, span.start)[:, None]
    return ((cells + 1.75 > span.bars[0] * size) & (size - cells + 0.75 > span.bars[1] * size)).to(cells.dtype)


def blurring(cells: int, size: int, blur: float, like: Tensor) -> Tensor:
    """The `size`×`cells` matrix that resizes a map, blurred by `blur` cells."""
    return _gaussian(pixel_positions(cells, size, like), cells, blur)


def _span(grey: Tensor, content: Tensor, exact: bool) -> Span:
    """The rows of `grey` that lie within its borders. `content` is each row's share that is neither black nor white."""
    place = indices(LINES, content) + 1
    before, bar_before = _border(grey, content, grey[:, :, :1], place, exact)
    after, bar_after = _border(grey, content, grey[:, :, LINES - 1 :], LINES + 1 - place, exact)
    return Span(before, 1 - (before + after), (bar_before, bar_after))


def _border(grey: Tensor, content: Tensor, edge: Tensor, place: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
    """Return the widths of the border and of the bar that start with the row `edge`, as shares of the side.

    `place` numbers the rows from that edge, starting at 1. A border is a bar, or rows of only black and white.
    """
    bar = _bar(grey, edge, place, exact)
    first_content = _first(content > _LEAST_CONTENT, place)
    slack = 1 if exact else 0  # an exact bar may end partway through a row
    border = torch.where(first_content >= bar + slack, first_content, bar)
    return _as_share(border), _as_share(bar)


def _as_share(lines: Tensor) -> Tensor:
    return lines.clamp(max=_WIDEST_BORDER)[..., None, None] / LINES


def _bar(grey: Tensor, edge: Tensor, place: Tensor, exact: bool) -> Tensor:
    """The width of a bar of one colour that starts with the row `edge`, or 0 if there is none."""
    difference = (grey - edge.mean(3, keepdim=True)).abs().mean(3)
    flat = _first(difference > _FLAT, place)
    step = _first(difference > _STEP, place)
    is_bar = (flat > 1) & (step < flat + _STEP_LINES) & (step < _WIDEST_BORDER)
    if exact:  # the row's contrast tells how much of it is picture. Crop one row of that, as where there is no bar.
        partial, whole = ((difference * (place == step[..., None] + n)).sum(2) for n in (0, 1))
        step = step + 1 - step / (LINES / 2) - (partial / whole.clamp(min=_STEP)).clamp(max=1)
    return step * is_bar.to(step.dtype)


def _first(lines: Tensor, place: Tensor) -> Tensor:
    """The least `place`, from 1, among the true `lines`. That line is left out too, as a border may end inside it."""
    return LINES + 1 - (lines.to(place.dtype) * (LINES + 1 - place)).amax(2)


def averaging(cells: int, length: int, like: Tensor) -> Tensor:
    """The `cells`×`length` matrix that resizes by area."""
    edges = indices(length + 1, like)
    return _overlaps(edges * (cells / edges[-1]), cells)


def _overlaps(edges: Tensor, cells: int) -> Tensor:
    """How much of each unit cell lies between each two neighbouring `edges`."""
    covered = (edges - indices(cells, edges)[:, None]).clamp(0, 1)
    return covered[..., 1:] - covered[..., :-1]


def _gaussian(positions: Tensor, cells: int, blur: float) -> Tensor:
    # The limit keeps the far weights from being denormal numbers, which are very slow on a CPU.
    distances = (positions.clamp(-0.5, cells - 0.5) - indices(cells, positions)) / blur
    return (-distances.square() / 2).clamp(min=-20.0).softmax(-1)
