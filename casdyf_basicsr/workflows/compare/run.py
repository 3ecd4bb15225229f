"""A comparison from start to end, and the files that it writes."""

import io
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ...config.reading import import_custom
from ...images import shrink
from ...utils.errors import CasdyfError
from ...utils.files import refuse_to_replace
from ...utils.tables import Table, latex, markdown, write_csv, write_text
from .. import figures
from . import figure, report, tables
from .measuring import Costs, costed_methods, measure_costs
from .reported import reported_table
from .scores import Benchmark
from .settings import CompareSettings

FILES = ["summary.csv", "per_image.csv", "table.md", "table.tex", "figure.pdf", "figure.png", "report.html"]
_PAGE_FIGURE_SIDE = 3000


@dataclass
class Comparison:
    benchmarks: list[Benchmark]
    names: list[str]
    costs: Costs | None = None
    notes: list[str] = field(default_factory=list)
    """What the reader of the tables should know."""
    figure_arguments: str = ""

    def measured(self) -> list[Table]:
        """The scores. With several sets the differences would make that too wide, so they follow on their own."""
        alone = len(self.benchmarks) == 1
        scores = tables.score_table(self.benchmarks, self.names, self.costs, differences=alone)
        return [scores] if alone else [scores, tables.difference_table(self.benchmarks, self.names)]

    def reported(self) -> list[tuple[str, Table]]:
        return [(paper, reported_table(paper, x.name)) for x in self.benchmarks if (paper := x.settings.paper)]


def compare(settings: CompareSettings, device: torch.device, overwrite: bool) -> Comparison:
    out = Path(settings.out).expanduser()
    refuse_to_replace([out / name for name in FILES], overwrite)
    if taken := tables.OWN_COLUMNS & settings.metrics.keys():
        raise CasdyfError(f"metrics: the tables need the name {min(taken)!r} for a column of their own.")
    import_custom(settings.custom_imports.imports if settings.custom_imports else [])
    benchmarks = [Benchmark(name, own, settings, device) for name, own in settings.test_sets().items()]
    chosen = [figure.read_choice(text, benchmarks) for text in settings.show]
    if settings.costs:
        costed_methods(benchmarks)  # whatever is refused, is refused before the long work

    for benchmark in benchmarks:
        benchmark.score()
    comparison = Comparison(benchmarks, settings.names(), notes=_notes(benchmarks, settings))
    _write_tables(comparison, out)  # now, so that nothing later can lose the scores

    rows = [figure.make_row(choice) for choice in chosen or figure.most_disputed(benchmarks)]
    png = figures.write(figure.draw(rows, comparison.names), out / "figure", figure.DPI)
    comparison.figure_arguments = shlex.join(f"--show={row.argument}" for row in rows)
    if settings.costs:
        comparison.costs = measure_costs(benchmarks, settings, device)
        comparison.notes += comparison.costs.failures
        _write_tables(comparison, out)

    page = report.page(
        benchmarks,
        comparison.names,
        comparison.costs,
        measured=comparison.measured(),
        reported=comparison.reported(),
        notes=comparison.notes,
        figure=shrink(np.array(Image.open(io.BytesIO(png)).convert("RGB")), _PAGE_FIGURE_SIDE),
        figure_arguments=comparison.figure_arguments,
    )
    write_text(out / "report.html", page)
    return comparison


def _write_tables(comparison: Comparison, out: Path) -> None:
    measured, reported = comparison.measured(), [table for _, table in comparison.reported()]
    write_csv(out / "summary.csv", tables.summary_lines(comparison.benchmarks, comparison.costs))
    write_csv(out / "per_image.csv", tables.image_lines(comparison.benchmarks))
    write_text(out / "table.md", "\n".join(map(markdown, [*measured, *reported])))
    write_text(out / "table.tex", "\n\\bigskip\n".join(map(latex, [measured[0], *reported])))


def _notes(benchmarks: Sequence[Benchmark], settings: CompareSettings) -> list[str]:
    notes = []
    for benchmark in benchmarks:
        if left_out := [
            name for name, x in settings.metrics.items() if x is not None and name not in benchmark.metrics
        ]:
            name = benchmark.name or benchmark.settings.hazy
            notes.append(f"{name} has no clear images, so it is not scored by {', '.join(left_out)}.")
        for name, metric in benchmark.metrics.items():
            if metric.better is None:
                notes.append(f"{name} is not ranked. To say which way is better, write {name}:lower or {name}:higher.")
    return list(dict.fromkeys(notes))
