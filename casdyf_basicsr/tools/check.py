"""`casdyf check`: what would spoil a run, found before any GPU time is spent."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
from torch import Tensor

from ..config import check_options, read_options
from ..config.schema import DATASET_SETTINGS
from ..data import PairedHazeDataset, SyntheticHazeDataset
from ..data.likeness import Edges, Likeness, compare, different_scenes, look_swapped, shared_scenes, thumbnail, twins
from ..data.paired_dataset import IF_NOT_SWAPPED
from ..data.pairing import trim_border
from ..data.sources import FolderSource, for_each
from ..data.stages import training_sets
from ..images import SUFFIXES, list_photos, natural_key, passed_over_note, shrink, to_array
from ..utils.errors import CasdyfError
from ..utils.files import write_atomically
from ..utils.registries import lookup
from ..utils.tables import printable, write_text
from . import figures

Dataset = PairedHazeDataset | SyntheticHazeDataset
_PRINTED_PROBLEMS = 20
_SHEET_PAIRS = 6


@dataclass
class Findings:
    sizes: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    thumbnails: dict[str, Tensor] = field(default_factory=dict)
    """Of the clear images, by path."""
    pairs: list[Likeness] = field(default_factory=list)


@dataclass(frozen=True)
class CheckedSet:
    key: str
    dataset: Dataset
    thumbnails: dict[str, Tensor]
    """Of the clear images, by path."""


def audit_options(path: Path, overrides: list[str], out: Path | None, check_swapped: bool | None = None) -> bool:
    """Print the report, and return whether all is well. `check_swapped` overrides every set's own."""
    options = read_options(path, overrides)
    options = check_options(options, is_train="train" in options)
    out = out or Path("results", f"check_{options['name']}")
    problems: list[str] = []
    checked: dict[str, CheckedSet] = {}
    sets = options["datasets"]
    for key, section in sets.items():
        if section["type"] not in DATASET_SETTINGS:
            print(f"{key}: not checked, since {section['type']} is not one of our data sets.")
            continue
        try:
            dataset = lookup("DATASET", section["type"], key)(section | {"phase": "val", "keep_decoded": False})
        except CasdyfError as error:
            problems.append(f"datasets.{key}: {error}")
            continue
        findings = _read_all(dataset, key)
        sizes = ", ".join(f"{count} of {size}" for size, count in findings.sizes.most_common(4))
        others = f", and {len(findings.sizes) - 4} other sizes" * (len(findings.sizes) > 4)
        print(f"{key}: {len(dataset)} hazy images, {len(findings.thumbnails)} clear ones. Sizes: {sizes}{others}.")
        for note in _notes(dataset):
            print(f"  {printable(note)}")
        should_be_hazy = section.get("check_swapped", True) if check_swapped is None else check_swapped
        problems += [*_mismatches(findings.pairs, key, should_be_hazy), *findings.problems]
        checked[key] = CheckedSet(key, dataset, findings.thumbnails)
        write_atomically(out / f"{key}.png", _contact_sheet(dataset))

    trained = [checked.pop(key) for key in training_sets(checked)]
    for training, held_out in product(trained, checked.values()):
        try:
            leaks = _leaks(training, held_out)
        except CasdyfError as error:
            problems.append(f"datasets.{training.key} and {held_out.key} could not be compared: {error}")
            continue
        if sets[held_out.key]["name"] in options["test_sets"] and not sets[training.key]["keep_test_scenes"]:
            scenes = f"the {len(leaks)} scenes that it shares with {training.key}"
            print(f"{held_out.key} is a test set. Training leaves out {scenes}.")
            for leak in leaks[:1]:
                print(f"  For example: {printable(leak)}")
        else:
            problems += leaks
    write_text(out / "problems.txt", "".join(f"{problem}\n" for problem in problems))
    for problem in problems[:_PRINTED_PROBLEMS]:
        print(f"Problem: {printable(problem)}")
    print(f"Problems: {len(problems)}. The full list and the contact sheets are in {out}.")
    return not problems


def _leaks(training: CheckedSet, held_out: CheckedSet) -> list[str]:
    """Return a sentence for each scene of `training` that `held_out` shows too."""
    if training.dataset.clear is not None and held_out.dataset.clear is not None:
        found = twins(training.thumbnails.items(), held_out.thumbnails)
        return [f"{test} is also in the training data, as {train}." for train, test in found]
    scenes = shared_scenes(training.dataset, held_out.dataset)
    source, _ = training.dataset.image_files()[-1]  # the clear side, if there is one
    paths = [source.path(name) for name in sorted(scenes, key=natural_key)]
    return [f"A scene of datasets.{held_out.key} is also in the training data, as {path}." for path in paths]


def _notes(dataset: Dataset) -> list[str]:
    """Say how the images were paired, and what goes unused. None of it is a problem."""
    notes = list(dataset.notes)
    sources = [dataset.clear]
    if isinstance(dataset, PairedHazeDataset):
        notes.append(dataset.rule)
        sources.append(dataset.hazy)
        if dataset.clear is not None and dataset.clear.root != dataset.hazy.root and dataset.settings.split == "all":
            used = {clear for _, clear in dataset.pairs}
            if unused := [name for name in dataset.clear.names if name not in used]:
                notes.append(
                    f"Clear images without a hazy one: {len(unused)}, such as {dataset.clear.path(unused[0])}."
                )
    for root in dict.fromkeys(source.root for source in sources if isinstance(source, FolderSource)):
        pictures, others = list_photos(root)
        unread = [name for name in pictures if Path(name).suffix.lower() not in SUFFIXES]
        notes.append(passed_over_note([root / name for name in unread + others]))
    return list(filter(None, notes))


def _mismatches(pairs: list[Likeness], key: str, should_be_hazy: bool) -> Iterator[str]:
    different = different_scenes(pairs)
    if should_be_hazy and look_swapped(list(set(pairs).difference(different))):
        swapped = "dataroot_lq and dataroot_gt look swapped: most hazy images have more contrast than their clear ones"
        yield f"datasets.{key}: {swapped}. {IF_NOT_SWAPPED}"
    for pair in different:
        yield f"{pair.hazy_path} and {pair.clear_path} show different scenes, or don't line up."


def _read_all(dataset: Dataset, key: str) -> Findings:
    scenes: dict[str, list[int]] = defaultdict(list)
    if isinstance(dataset, PairedHazeDataset):
        for index, (_, clear) in enumerate(dataset.pairs):
            scenes[clear].append(index)
    else:
        scenes |= {name: [number * dataset.settings.hazes_per_image] for number, name in enumerate(dataset.names)}
    total = Findings()
    for _, findings in for_each(lambda name: _read_scene(dataset, name, scenes[name]), list(scenes), f"Reading {key}"):
        total.sizes.update(findings.sizes)
        total.problems += findings.problems
        total.thumbnails |= findings.thumbnails
        total.pairs += findings.pairs
    return total


def _read_scene(dataset: Dataset, clear_name: str, indices: list[int]) -> Findings:
    findings, clear, clear_path = Findings(), None, ""
    if dataset.clear is not None:
        try:
            clear, clear_path = dataset.clear.rgb(clear_name), dataset.clear.path(clear_name)
            findings.thumbnails[clear_path] = thumbnail(clear)
        except CasdyfError as error:
            findings.problems.append(str(error))
    edges: dict[tuple[int, ...], Edges] = {}  # of the clear image, by the size that it is trimmed to
    for index in indices:
        try:
            if isinstance(dataset, SyntheticHazeDataset):
                if clear is not None:
                    findings.sizes["{2}×{1}".format(*dataset[index]["lq"].shape)] += 1
                continue
            name = dataset.pairs[index][0]
            hazy, path = dataset.hazy.rgb(name), dataset.hazy.path(name)
            findings.sizes["{1}×{0}".format(*hazy.shape)] += 1
            if clear is None:
                continue
            if dataset.transmissions is not None:
                dataset.transmissions.read(name, hazy)
            trimmed = trim_border(clear, hazy, clear_path, path)
            if hazy.shape not in edges:
                edges[hazy.shape] = Edges.of(trimmed)
            if np.array_equal(hazy, trimmed):
                findings.problems.append(f"{path} is identical to its clear image, {clear_path}.")
            elif likeness := compare(path, Edges.of(hazy), clear_path, edges[hazy.shape]):
                findings.pairs.append(likeness)
        except CasdyfError as error:
            findings.problems.append(str(error))
    return findings


def _contact_sheet(dataset: Dataset) -> bytes:
    indices = np.unique(np.linspace(0, len(dataset) - 1, _SHEET_PAIRS).round().astype(int))
    figure, axes = figures.grid(2, len(indices), (2.6, 2.2))
    for column, index in enumerate(indices):
        try:
            item = dataset[index]
        except CasdyfError:
            continue  # it is among the problems
        for row, side in enumerate(side for side in ("lq", "gt") if side in item):
            figures.show(axes[row, column], shrink(to_array(item[side]), 400), Path(item[f"{side}_path"]).name)
    return figures.as_png(figure)
