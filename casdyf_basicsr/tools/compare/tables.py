"""A comparison's tables: for people, and as lines of CSV."""

import csv
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import combinations, product
from pathlib import Path

from ...utils.tables import Cell, Column, Table
from .measuring import Cost, Costs
from .scores import Benchmark, Entry
from .settings import INPUT

OWN_COLUMNS = {"name", "image", "images", "set", "seeds", "source", "average", *(cost.name for cost in fields(Cost))}
_ACRONYMS = {"psnr", "ssim", "ciede2000", "niqe", "lpips", "brisque", "musiq", "piqe", "dists", "gmsd", "fade"}
_LABELS = {
    "ssim_paper": "SSIM (paper)",
    "ssim_uniform": "SSIM (uniform)",
    "psnr_input": "PSNR to input",
    "map50": "mAP50",
    "crushed": "Crushed %",
}
_ARROWS = {"higher": " ↑", "lower": " ↓", None: ""}
_COSTS = {
    "Params (M)": ("parameters", 1e6, 2),
    "GMACs": ("gmacs", 1, 1),
    "ms": ("latency_ms", 1, 0),
    "Peak MiB": ("peak_mib", 1, 0),
}
_REPORTED = ["Method, as reported in the paper", "PSNR", "SSIM", "Parameters (M)", "FLOPs (G)"]
_NOTHING = Cell("–")
_Filled = tuple[Column, dict[str, Cell]]


@dataclass
class Comparison:
    benchmarks: list[Benchmark]
    names: list[str]
    costs: Costs | None = None
    notes: list[str] = field(default_factory=list)
    """What the reader of the tables should know."""
    figure_arguments: str = ""

    def measured(self) -> list[Table]:
        """Return the table of scores. With several sets, the differences follow. Last come any scores by part."""
        alone = len(self.benchmarks) == 1
        scores = score_table(self.benchmarks, self.names, self.costs, differences=alone)
        differences = [*map(_difference_column, self.benchmarks), *_about_methods(self.benchmarks)]
        parts = [table for benchmark in self.benchmarks for table in part_tables(benchmark)]
        return [scores, *parts] if alone else [scores, _table(differences, self.names), *parts]

    def reported(self) -> Sequence[tuple[str, Table]]:
        """Return the figures in Tables I to III of the paper (Wang and He, arXiv 2409.08510). We measured none."""
        tables, lines = [], list(csv.DictReader(Path(__file__).with_name("reported.csv").read_text().splitlines()))
        for paper, group in ((x.settings.paper, x.name) for x in self.benchmarks if x.settings.paper):
            keys = "method", f"{paper} psnr", f"{paper} ssim", "parameters", "flops"
            columns = [Column(title, group if title in ("PSNR", "SSIM") else "") for title in _REPORTED]
            tables.append((paper, Table(columns, [[Cell(x[key] or "–") for key in keys] for x in lines if x[keys[1]]])))
        return tables


def label(metric: str) -> str:
    return _LABELS.get(metric, metric.upper() if metric in _ACRONYMS else metric)


def caption(benchmark: Benchmark, name: str, index: int) -> str:
    """Format one image's score in the set's leading metric, with the decimals of that metric's column."""
    metric = benchmark.leading
    if benchmark.is_own_reference(name, metric):
        return ""
    if math.isnan(value := benchmark.entries[name].image_scores[metric][index, 0]):
        return f"no {label(metric)}"
    if metric in ("psnr", "psnr_input"):
        return f"{value:.2f} dB"
    return f"{label(metric)} {value:.{_decimals(benchmark, metric)}f}"


def score_table(benchmarks: Sequence[Benchmark], names: Sequence[str], costs: Costs | None, differences: bool) -> Table:
    """Make a table with a row for each name, and a group of columns for each set."""
    filled: list[_Filled] = []
    for benchmark in benchmarks:
        filled += [_metric_column(benchmark, metric) for metric in benchmark.metrics]
        filled += [_difference_column(benchmark)] if differences else []
    for title, (key, unit, decimals) in _COSTS.items() if costs else ():
        values = {name: getattr(cost, key) for name, cost in (costs.by_name if costs else {}).items()}
        cells = {name: Cell(_cost(value / unit, decimals)) for name, value in values.items() if value is not None}
        filled.append((Column(title), cells))
    return _table([*filled, *_about_methods(benchmarks)], names)


def part_tables(benchmark: Benchmark) -> list[Table]:
    """Make a table for each metric that scores the whole set: a row for each part, with differences from the input."""
    tables, unchanged = [], benchmark.entries[INPUT]
    for metric in (name for name, metric in benchmark.metrics.items() if metric.summarize):
        scores, decimals = benchmark.score_names[metric], _decimals(benchmark, metric)
        columns = {f"{benchmark.name} {label(metric)}".strip(): ["all", *(x[len(metric) + 1 :] for x in scores[1:])]}
        for name, entry in benchmark.entries.items():
            columns[name] = [_mean(entry, score, decimals) for score in scores]
            if entry is not unchanged:
                columns[f"{name} vs input [95%]"] = [_difference(entry, unchanged, x, decimals) for x in scores]
        rows = zip(*columns.values(), strict=True)
        tables.append(Table(list(map(Column, columns)), [list(map(Cell, row)) for row in rows]))
    return tables


def summary_lines(benchmarks: Sequence[Benchmark], costs: Costs | None) -> list[dict[str, object]]:
    metrics = list(dict.fromkeys(metric for benchmark in benchmarks for metric in benchmark.metrics))
    leading = dict.fromkeys(f"{benchmark.leading}_difference" for benchmark in benchmarks)
    lines = []
    for benchmark in benchmarks:
        for name, entry in benchmark.entries.items():
            line: dict[str, object] = {"name": name, **dict.fromkeys(metrics), **leading}
            line |= {metric: entry.mean(metric) for metric in benchmark.metrics}
            keys = f"{benchmark.leading}_difference", "difference_low", "difference_high"
            line |= zip(keys, entry.difference(benchmark.entries[benchmark.first], benchmark.leading), strict=True)
            line |= asdict(costs.by_name.get(name, Cost()) if costs else Cost())
            line |= {"images": len(benchmark.images), "set": benchmark.name, "seeds": len(entry.seeds)}
            line["average"] = benchmark.settings.average
            line |= {f"{metric}_std": entry.deviation(metric) for metric in benchmark.metrics}
            line |= {score: entry.mean(score) for score in entry.set_scores}
            lines.append(line | ({"self_ensemble": copies} if (copies := entry.seeds[0].copies) > 1 else {}))
    return lines


def difference_lines(benchmarks: Sequence[Benchmark]) -> list[dict[str, object]]:
    """Return a line for each score and each two names: the later one's difference from the earlier."""
    keys = "set", "score", "name", "from", "difference", "low", "high"
    return [
        dict(zip(keys, (benchmark.name, score, name, other, *entry.difference(earlier, score)), strict=True))
        for benchmark in benchmarks
        for score in benchmark.entries[INPUT].set_scores
        for (other, earlier), (name, entry) in combinations(benchmark.entries.items(), 2)
    ]


def image_lines(benchmarks: Sequence[Benchmark]) -> list[dict[str, object]]:
    metrics = dict.fromkeys(metric for benchmark in benchmarks for metric in benchmark.metrics)
    lines: list[dict[str, object]] = []
    for benchmark in benchmarks:
        for name, entry in benchmark.entries.items():
            for (number, seed), (index, image) in product(enumerate(entry.seeds), enumerate(benchmark.images)):
                scores = {metric: table[index, number].item() for metric, table in entry.image_scores.items()}
                scores = metrics | {metric: score for metric, score in scores.items() if not math.isnan(score)}
                lines.append({"name": name, "image": image, **scores, "set": benchmark.name, "source": seed.source})
    return lines


def _table(filled: Sequence[_Filled], names: Sequence[str]) -> Table:
    rows = [[Cell(name), *(cells.get(name, _NOTHING) for _, cells in filled)] for name in (INPUT, *names)]
    return Table([Column("Name"), *(column for column, _ in filled)], rows)


def _metric_column(benchmark: Benchmark, metric: str) -> _Filled:
    """Rank the methods by their printed values, so that those that look equal tie. The input is not ranked."""
    better = benchmark.metrics[metric].better
    means = {name: entry.mean(metric) for name, entry in benchmark.entries.items()}
    decimals = _decimals(benchmark, metric)
    ranked = {name: round(mean, decimals) for name, mean in means.items() if name != INPUT and not math.isnan(mean)}
    order = sorted(set(ranked.values()), reverse=better == "higher")
    cells = {}
    for name, entry in benchmark.entries.items():
        if not benchmark.is_own_reference(name, metric):
            rank = order.index(ranked[name]) + 1 if better and name in ranked and len(ranked) > 1 else None
            cells[name] = Cell(_mean(entry, metric, decimals), rank)
    median = ", median" * (benchmark.settings.average == "median" and not benchmark.metrics[metric].summarize)
    return Column(label(metric) + median + _ARROWS[better], benchmark.name), cells


def _difference_column(benchmark: Benchmark) -> _Filled:
    metric, first = benchmark.leading, benchmark.entries[benchmark.first]
    cells = {
        name: Cell(_difference(entry, first, metric, _decimals(benchmark, metric)))
        for name, entry in benchmark.entries.items()
        if entry is not first and not benchmark.is_own_reference(name, metric)
    }
    return Column(f"{label(metric)} vs first [95%]", benchmark.name), cells


def _mean(entry: Entry, score: str, decimals: int) -> str:
    deviation = entry.deviation(score)
    return f"{entry.mean(score):.{decimals}f}" + ("" if deviation is None else f" ± {deviation:.{decimals}f}")


def _difference(entry: Entry, other: Entry, score: str, decimals: int) -> str:
    mean, *ends = (f"{value:+.{decimals}f}" for value in entry.difference(other, score) if value is not None)
    return f"{mean} [{', '.join(ends)}]" if ends else mean


def _about_methods(benchmarks: Sequence[Benchmark]) -> list[_Filled]:
    """Return the columns of any self-ensembles, and of the numbers of seeds. Where a name's sets differ, give each."""
    ensembles, seeds = {}, {}
    for name in {name for benchmark in benchmarks for name in benchmark.entries} - {INPUT}:
        methods = [x.entries[name].seeds for x in benchmarks if name in x.entries]
        seeds[name] = _each_or_one([str(len(its)) for its in methods])
        if any(its[0].copies > 1 for its in methods):
            ensembles[name] = _each_or_one([str(its[0].copies) for its in methods])
    return [(Column("Self-ensemble"), ensembles)] * bool(ensembles) + [(Column("Seeds"), seeds)]


def _each_or_one(texts: list[str]) -> Cell:
    return Cell(" / ".join(texts if len(set(texts)) > 1 else texts[:1]))


def _cost(value: float, decimals: int) -> str:
    """Give a small cost more decimals, for two significant digits."""
    return f"{value:.{max(decimals, 1 - math.floor(math.log10(value))) if value > 0 else decimals}f}"


def _decimals(benchmark: Benchmark, metric: str) -> int:
    """Choose the decimals: two for PSNR and percentages, four for scores such as SSIM, and more for tiny ones."""
    values = [entry.mean(metric) for entry in benchmark.entries.values()]
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0) or 1
    return 2 if largest >= 2 or metric == "crushed" else max(4, 2 - math.floor(math.log10(largest)))
