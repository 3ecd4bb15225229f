"""Resizing by matrices, to and from the picture inside a photo's borders.

Unlike PyTorch's own ways, these take a different crop for each image, and export to ONNX for any size.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..enlarging import counting, pixel_centres
from . import removal

LINES = 256
"""Borders are looked for with the image resized to this many rows and columns."""
_BLACK, _WHITE = 0.075, 0.98  # video's black is 16/255
_LEAST_CONTENT = 0.03  # of a line
_WIDEST_BORDER = 0.4 * LINES
_FLAT, _STEP, _STEP_LINES = 0.004, 0.02, 4  # a bar ends in a step, which JPEG blurs. A flat sky fades into the scene.


class Span(NamedTuple):
    """Where each image's picture starts along one side, and its length: N×1×1×1, as shares of the side."""

    start: Tensor
    length: Tensor
    bars: tuple[Tensor, Tensor]
    """The widths of the bars of one colour before and after it, which may be 0."""


def inside_borders(image: Tensor, exact: bool = False) -> tuple[Tensor, Tensor, Span, Span]:
    """The matrices that resize N×3×H×W images to `LINES`, and the rows and columns within a letterbox or frame."""
    rows, columns = (averaging(LINES, length, image) for length in image.shape[2:])
    grey = rows @ removal.grey(image.detach()) @ columns.T
    content = ((grey > _BLACK) & (grey < _WHITE)).to(image.dtype)
    return rows, columns, _span(grey, content.mean(3), exact), _span(grey.mT, content.mean(2), exact)


def cropping(span: Span, cells: int) -> Tensor:
    """The N×1×`cells`×`LINES` matrix that resizes `span` by area."""
    edges = (counting(LINES + 1, span.start) / LINES - span.start) * (cells / span.length)
    return _overlaps(edges, cells)


def uncropping(span: Span, cells: int, size: int, blur: float) -> Tensor:
    """The N×1×`size`×`cells` matrix that spreads a map of `span` over the whole side, blurred by `blur` cells."""
    places = ((counting(size, span.start)[:, None] + 0.5) / size - span.start) * (cells / span.length) - 0.5
    return _gaussian(places, cells, blur)


def between_bars(span: Span, size: int) -> Tensor:
    """N×1×`size`×1: 0 for the cells of a map that only a bar's pixels are interpolated from, and else 1."""
    cells = counting(size, span.start)[:, None]
    return ((cells + 1.75 > span.bars[0] * size) & (size - cells + 0.75 > span.bars[1] * size)).to(cells.dtype)


def blurring(cells: int, size: int, blur: float, like: Tensor) -> Tensor:
    """The `size`×`cells` matrix that resizes a map, blurred by `blur` cells."""
    return _gaussian(pixel_centres(cells, size, like), cells, blur)


def _span(grey: Tensor, content: Tensor, exact: bool) -> Span:
    """The rows of `grey` that lie within its borders. `content` is each row's share that is neither black nor white."""
    place = counting(LINES, content) + 1
    ends = (place, grey[:, :, :1]), (LINES + 1 - place, grey[:, :, LINES - 1 :])
    bars = [_bar(grey, edge, x, exact) for x, edge in ends]
    borders = [_first(content > _LEAST_CONTENT, x) for x, _ in ends]
    borders = [torch.where(line >= bar + int(exact), line, bar) for line, bar in zip(borders, bars, strict=True)]
    before, after, *bars = (x.clamp(max=_WIDEST_BORDER)[..., None, None] / LINES for x in (*borders, *bars))
    return Span(before, 1 - (before + after), (bars[0], bars[1]))


def _bar(grey: Tensor, edge: Tensor, place: Tensor, exact: bool) -> Tensor:
    """The width of a bar of one colour that starts with the row `edge`, or 0 if there is none."""
    difference = (grey - edge.mean(3, keepdim=True)).abs().mean(3)
    flat, step = _first(difference > _FLAT, place), _first(difference > _STEP, place)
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
    edges = counting(length + 1, like)
    return _overlaps(edges * (cells / edges[-1]), cells)


def _overlaps(edges: Tensor, cells: int) -> Tensor:
    """How much of each unit cell lies between each two neighbouring `edges`."""
    covered = (edges - counting(cells, edges)[:, None]).clamp(0, 1)
    return covered[..., 1:] - covered[..., :-1]


def _gaussian(places: Tensor, cells: int, blur: float) -> Tensor:
    # The limit keeps the far weights from being denormal numbers, which are very slow on a CPU.
    distances = (places.clamp(-0.5, cells - 0.5) - counting(cells, places)) / blur
    return (-distances.square() / 2).clamp(min=-20.0).softmax(-1)
