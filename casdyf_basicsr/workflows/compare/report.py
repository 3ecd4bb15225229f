"""Writing a comparison: CSV, Markdown, LaTeX and one self-contained page."""

import base64
from dataclasses import asdict
from pathlib import Path

import cv2
import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ...utils import tables
from .. import figures
from . import reported
from .measuring import RESAMPLES
from .run import Comparison, Example, Row

HEADER = ["Name", "PSNR", "SSIM", "SSIM (paper)", "PSNR vs first [95%]", "Params (M)", "GMACs", "ms", "Peak MiB"]
FILES = ["summary.csv", "per_image.csv", "table.md", "table.tex", "report.html"]


def write_report(comparison: Comparison, out: Path) -> None:
    summary, per_image, markdown, latex, page = (out / name for name in FILES)
    paper = reported.reported_rows(comparison.settings.paper) if comparison.settings.paper else []
    shown = [(HEADER, table(comparison)), *([(reported.HEADER, paper)] if paper else [])]
    html = _page(comparison, shown)

    tables.write_csv(summary, [_summary_line(row) for row in comparison.rows])
    scored = (
        (row, image, scores)
        for row in comparison.rows
        for image, scores in zip(comparison.images, row.per_image, strict=True)
    )
    tables.write_csv(per_image, [{"name": row.name, "image": image, **scores} for row, image, scores in scored])
    tables.write_text(markdown, "\n".join(tables.markdown(*content) for content in shown))
    tables.write_text(latex, "\n".join(tables.latex(*content) for content in shown))
    tables.write_text(page, html)


def table(comparison: Comparison) -> list[list[str]]:
    def number(value: float | None, digits: int, unit: float = 1) -> str:
        return "–" if value is None else f"{value / unit:.{digits}f}"

    lines = []
    for row in comparison.rows:
        interval = " [{:+.2f}, {:+.2f}]".format(*row.interval) if row.interval else ""
        difference = "–" if row is comparison.rows[1] else f"{row.difference:+.2f}{interval}"
        means, cost = row.means, row.cost
        quality = [number(means["psnr"], 2), number(means["ssim"], 4), number(means["ssim_paper"], 4), difference]
        costs = [
            number(cost.parameters, 2, 1e6),
            number(cost.gmacs, 1),
            number(cost.latency_ms, 0),
            number(cost.peak_mib, 0),
        ]
        lines.append([row.name, *quality, *costs])
    return lines


def _summary_line(row: Row) -> dict[str, object]:
    low, high = row.interval or (None, None)
    difference = {"psnr_difference": row.difference, "difference_low": low, "difference_high": high}
    return {"name": row.name, **row.means, **difference, **asdict(row.cost), "images": len(row.per_image)}


def _page(comparison: Comparison, shown: list[tuple[list[str], list[list[str]]]]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"jpeg": _jpeg, "error_scale": _error_scale, "heat_map": _heat_map}
    plot = _data_url(figures.as_png(_quality_against_cost(comparison)), "png")
    return environment.get_template("report.html.jinja").render(
        c=comparison, tables=shown, plot=plot, resamples=RESAMPLES
    )


def _quality_against_cost(comparison: Comparison) -> Figure:
    figure = Figure((11, 3.6), layout="constrained")
    costs = {"Parameters (M)": ("parameters", 1e6), "GMACs at 256×256": ("gmacs", 1), "Latency (ms)": ("latency_ms", 1)}
    hazy, *sources = comparison.rows
    legend = {}
    for axis, (label, (field, unit)) in zip(figure.subplots(1, 3, sharey=True), costs.items(), strict=True):
        legend[hazy.name] = axis.axhline(hazy.means["psnr"], color="grey", linestyle=":")
        for number, row in enumerate(sources):
            style = {"color": f"C{number}", "marker": "osD^v"[number // 10 % 5]}
            if (cost := getattr(row.cost, field)) is not None:
                (legend[row.name],) = axis.plot(cost / unit, row.means["psnr"], linestyle="", **style)
        axis.margins(0.1)
        axis.set_xlabel(label)
        axis.grid(alpha=0.3)
    figure.axes[0].set_ylabel("PSNR (dB)")
    texts = figure.legend(legend.values(), ["name"] * len(legend), loc="outside right upper").get_texts()
    for text, name in zip(texts, legend, strict=True):  # set afterwards, or a leading `_` would hide an entry
        text.update({"text": name.encode(errors="replace").decode(), **figures.PLAIN_TEXT})
    return figure


def _error_scale(example: Example) -> float:
    """One scale for all the sources of an image, so that their maps can be compared."""
    _, *errors = example.errors.values()
    return max(float(np.percentile(errors, 99)), 1 / 255)


def _heat_map(error: np.ndarray, scale: float) -> np.ndarray:
    return matplotlib.colormaps["inferno"](error / scale, bytes=True)[..., :3]


def _jpeg(rgb: np.ndarray) -> str:
    return _data_url(cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes(), "jpeg")


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
