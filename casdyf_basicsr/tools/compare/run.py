"""A comparison from start to end, and the files that it writes."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import torch

from ...config.reading import import_custom
from ...metrics.choosing import is_detection
from ...utils.errors import CasdyfError
from ...utils.hashing import digest
from ...utils.tables import latex, markdown, write_csv, write_text
from .. import figures
from ..naming import archived
from . import figure, mistakes, report, tables
from .kept import Kept
from .measuring import costed_methods, measure_costs
from .scores import Benchmark
from .settings import CompareSettings, SetSettings
from .tables import Comparison

FILES = ["summary.csv", "differences.csv", "per_image.csv", "table.md", "table.tex", "report.html"]
FILES += ["figure.pdf", "figure.png"]
_ROUNDED = "Some results come as 8-bit files, so all were rounded to 8 bits. That costs about 0.1 dB at 43 dB."


def compare(settings: CompareSettings, device: torch.device, overwrite: bool) -> Comparison:
    out = Path(settings.out).expanduser()
    import_custom(imports := settings.custom_imports.imports if settings.custom_imports else [])
    kept = Kept(out, digest(settings.model_dump()), imports)
    kept.refuse_to_replace(FILES, overwrite)
    if taken := tables.OWN_COLUMNS & {name for own in settings.test_sets().values() for name in own.metrics}:
        raise CasdyfError(f"metrics: the tables need the name {min(taken)!r} for a column of their own.")
    if all(_unlabelled(own) for own in settings.test_sets().values()):
        raise CasdyfError("metrics: map50 needs --labels, a folder of VOC or YOLO labels or a COCO file.")
    test_sets = settings.test_sets().values()
    if any(own.classes or own.detector for own in test_sets) and not any(map(_detects, test_sets)):
        raise CasdyfError("--classes and --detector are for map50, which needs --labels.")
    benchmarks = [Benchmark(name, own, settings, kept, device) for name, own in settings.test_sets().items()]
    chosen = [figure.read_choice(text, benchmarks) for text in settings.show]
    if settings.costs:
        costed_methods(benchmarks)  # raises now, not after the long work
    mistakes.refuse_shared_results(benchmarks)
    for benchmark in benchmarks:
        if benchmark.settings.check_swapped:
            mistakes.refuse_swapped_folders(benchmark)
        mistakes.refuse_copies(benchmark)
        mistakes.check_images(benchmark)

    with kept.in_progress():
        in_8_bits = any(seed.stored_in_8_bits for benchmark in benchmarks for seed in benchmark.seeds())
        for benchmark in benchmarks:
            benchmark.score(in_8_bits)
        comparison = Comparison(
            benchmarks, settings.names(), notes=[_ROUNDED] * in_8_bits + _notes(benchmarks, settings)
        )
        _write_tables(comparison, out)  # now, since the costs can take long

        rows = [figure.make_row(choice) for choice in chosen or figure.most_different(benchmarks)]
        png = figures.write(figure.draw(rows, comparison.names), out / "figure", figure.DPI)
        comparison.figure_arguments = shlex.join(f"--show={row.argument}" for row in rows)
        if settings.costs:
            comparison.costs = measure_costs(benchmarks, imports, kept, device)
            comparison.notes += comparison.costs.failures
            _write_tables(comparison, out)
        write_text(out / "report.html", report.page(comparison, png))
    return comparison


def _write_tables(comparison: Comparison, out: Path) -> None:
    measured, reported = comparison.measured(), [table for _, table in comparison.reported()]
    write_csv(out / "summary.csv", tables.summary_lines(comparison.benchmarks, comparison.costs))
    write_csv(out / "differences.csv", tables.difference_lines(comparison.benchmarks))
    write_csv(out / "per_image.csv", tables.image_lines(comparison.benchmarks))
    write_text(out / "table.md", "\n".join(map(markdown, [*measured, *reported])))
    write_text(out / "table.tex", "\n\\bigskip\n".join(map(latex, [measured[0], *reported])))


def _detects(own: SetSettings) -> bool:
    return any(is_detection(name, section) for name, section in own.metric_sections().items())


def _unlabelled(own: SetSettings) -> list[str]:
    """Return the detection metrics that are named for a set without labels."""
    return [
        name for name, section in own.metric_sections().items() if section is None and own.metrics[name] is not None
    ]


def _notes(benchmarks: Sequence[Benchmark], settings: CompareSettings) -> list[str]:
    notes = []
    for benchmark in benchmarks:
        for method, source in settings.sources_for(benchmark.name).items():
            notes += [
                f"{method}: {x} is left out, as it is archived." for given in source.path for x in archived(given)
            ]
        own, name = benchmark.settings, benchmark.name or benchmark.settings.hazy
        if own.frame:
            reference = "the clear images" if own.clear else "each method's own unframed results"
            notes.append(f"{name}: the {own.frame} frame is cut off each result. The references are {reference}.")
        if left_out := [key for key, x in own.metrics.items() if x is not None and key not in benchmark.metrics]:
            notes.append(f"{name} is not scored by {', '.join(left_out)}, for lack of clear images or labels.")
        for name, metric in benchmark.metrics.items():
            if metric.better is None:
                notes.append(f"{name} is not ranked. To say which way is better, write {name}:lower or {name}:higher.")
    return [*dict.fromkeys(notes), *(note for benchmark in benchmarks for note in dict.fromkeys(benchmark.notes))]
