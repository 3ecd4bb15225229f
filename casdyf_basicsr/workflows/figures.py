"""Drawing with Matplotlib, without a display or global state."""

import io
from typing import Any

from matplotlib.figure import Figure

PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # for names: a `$` would start a formula


def grid(rows: int, columns: int, cell: tuple[float, float] = (2.2, 2.3)) -> tuple[Figure, Any]:
    """Bare axes for pictures, as a rows × columns array. `cell` is in inches."""
    figure = Figure((columns * cell[0], rows * cell[1]), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for axis in axes.flat:
        axis.set_axis_off()
    return figure, axes


def show(axis: Any, image: Any, title: str, **style: Any) -> Any:
    axis.set_title(title.encode(errors="replace").decode(), fontsize=9, **PLAIN_TEXT)
    return axis.imshow(image, **style)


def as_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()
