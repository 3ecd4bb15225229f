"""Scoring every source on every image."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...config.reading import import_custom
from ...data import PairedHazeDataset
from ...images import shrink, to_array
from ...metrics.choosing import metrics_for
from ...metrics.scoring import Scores, averages, score
from ...metrics.settings import DEFAULT_METRICS
from ...utils.errors import CasdyfError
from ...utils.progress import track
from ..costs import hardware, in_own_process
from .measuring import Cost, measure_cost, paired_interval
from .methods import Method, is_folder, open_method
from .settings import INPUT, CompareSettings

_SHOWN_SIDE = 900


@dataclass(frozen=True)
class Row:
    name: str
    source: str
    per_image: list[Scores]
    difference: float
    """Of mean PSNR, from the first source."""
    interval: tuple[float, float] | None
    cost: Cost

    @property
    def means(self) -> Scores:
        return averages(self.per_image)


@dataclass(frozen=True)
class Example:
    label: str
    index: int
    clear: np.ndarray
    results: dict[str, np.ndarray]
    errors: dict[str, np.ndarray]


@dataclass(frozen=True)
class Comparison:
    settings: CompareSettings
    images: list[str]
    scenes: int
    rows: list[Row]
    """The input, then the sources."""
    examples: list[Example]
    timed_size: tuple[int, int]
    hardware: str


def compare(settings: CompareSettings, device: torch.device) -> Comparison:
    imports = settings.custom_imports.imports if settings.custom_imports else []
    import_custom(imports)
    backend = {"type": "lmdb" if Path(settings.hazy).suffix == ".lmdb" else "disk"}
    roots = {"dataroot_lq": settings.hazy, "dataroot_gt": settings.clear}
    dataset = PairedHazeDataset({**roots, "split": settings.split, "io_backend": backend, "phase": "test"})
    methods: dict[str, Method] = {INPUT: lambda _, hazy: hazy}
    methods |= {name: open_method(source, dataset, device) for name, source in settings.sources.items()}

    metrics = metrics_for(DEFAULT_METRICS, True)
    scores: dict[str, list[Scores]] = {name: [] for name in methods}
    for index in track(range(len(dataset)), "Scoring"):
        item = dataset[index]
        for name, method in methods.items():
            try:
                scores[name].append(score(method(index, item["lq"]), item["gt"], metrics, item["lq_path"], device))
            except CasdyfError as error:
                raise CasdyfError(f"{name}, on {item['lq_path']}: {error}") from error

    first = np.array([row["psnr"] for row in scores[next(iter(settings.sources))]])
    ranked = first.argsort(kind="stable").tolist()
    picks = {"Best": ranked[-1], "Median": ranked[len(ranked) // 2], "Worst": ranked[0]}
    examples = [_example(label, index, dataset, methods) for label, index in picks.items()]

    torch.cuda.empty_cache()
    scenes, size = [clear for _, clear in dataset.pairs], tuple(dataset[0]["lq"].shape[1:])
    rows = []
    for name, source in track(list({INPUT: settings.hazy, **settings.sources}.items()), "Measuring costs"):
        differences = np.array([row["psnr"] for row in scores[name]]) - first
        cost = Cost() if is_folder(source) else in_own_process(measure_cost, source, size, device, imports)
        interval = paired_interval(differences.tolist(), scenes)
        rows.append(Row(name, source, scores[name], float(differences.mean()), interval, cost))
    images = [hazy for hazy, _ in dataset.pairs]
    return Comparison(settings, images, len(set(scenes)), rows, examples, size, hardware(device))


def _example(label: str, index: int, dataset: PairedHazeDataset, methods: dict[str, Method]) -> Example:
    def shown(image: Tensor) -> np.ndarray:
        return shrink(to_array(image), _SHOWN_SIDE)

    item, results, errors = dataset[index], {}, {}
    for name, method in methods.items():
        result = method(index, item["lq"])
        results[name] = shown(result)
        errors[name] = shrink((result - item["gt"]).abs().mean(0).numpy(), _SHOWN_SIDE)
    return Example(label, index, shown(item["gt"]), results, errors)
