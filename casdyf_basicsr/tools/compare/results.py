"""Finding each hazy image's result in a folder that someone else's program wrote."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from posixpath import basename, splitext
from typing import NamedTuple

from ...data import PairedHazeDataset
from ...data.naming import bases_and_suffixes, fold, folder_and_stem, shared_start, template_key
from ...data.pairing import no_partner
from ...data.sources import Source
from ...utils.errors import CasdyfError


class _Candidate(NamedTuple):
    """A file that may be a hazy image's result."""

    name: str
    named_after_scene: bool
    suffix: str


def find_results(results: Source, dataset: PairedHazeDataset, template: str | None = None) -> list[str]:
    """Return the name of each image's result. All must be named in one way, and each image must have only one.

    A result has its hazy image's name, maybe with a suffix. If a clear image has one hazy partner, the result may have
    the clear image's name instead. `template`, such as `{}_dehazed.png`, leaves out the files that it doesn't fit.
    """
    candidates = _candidates(results.names, dataset, template)
    places = _places(results.names, dataset.hazy.names)
    chosen = []
    for hazy, _ in dataset.pairs:
        fitting = [x for x in candidates[hazy] if places is None or places[_folder(x.name)] == _folder(hazy)]
        # The result of a.jpg is a.jpg.png, if a.png lies beside it.
        fitting = [x for x in fitting if _stem(x.name) == fold(basename(hazy))] or fitting
        if not fitting:
            wanted = (template or "{}.*").replace("{}", splitext(basename(hazy))[0])
            raise no_partner(dataset.hazy.path(hazy), results.root, wanted)
        if len(fitting) > 1:
            raise _ambiguous(results, f"{fitting[0].name} and {fitting[1].name} could both be the result of {hazy}")
        chosen.append(fitting[0])

    for other in chosen[1:]:
        if (other.named_after_scene, other.suffix) != (chosen[0].named_after_scene, chosen[0].suffix):
            raise _ambiguous(results, f"{chosen[0].name} and {other.name} are not named alike")
    names = [candidate.name for candidate in chosen]
    for name, uses in Counter(names).items():
        if uses > 1:
            raise CasdyfError(f"{results.path(name)} would count as the result of {uses} images.")
    return names


def _candidates(names: Iterable[str], dataset: PairedHazeDataset, template: str | None) -> dict[str, list[_Candidate]]:
    """Map each hazy image to the files that are named after it, in any sub-folder."""
    by_own_name = _by_own_name(dataset)
    by_scene_name = _by_scene_name(dataset)
    key = None if template is None else template_key(template)
    candidates = defaultdict(list)
    for name in names:
        stem = _stem(name)
        readings = bases_and_suffixes(stem) if key is None else [(key(stem) or key(fold(basename(name))), "")]
        for base, suffix in readings:
            if base in by_own_name:
                for hazy in by_own_name[base]:
                    candidates[hazy].append(_Candidate(name, named_after_scene=False, suffix=suffix))
                break
            if base in by_scene_name:
                if not re.fullmatch(r"[\W\d_]+", suffix):  # a scene's name and a number is another haze of that scene
                    for hazy in by_scene_name[base]:
                        candidates[hazy].append(_Candidate(name, named_after_scene=True, suffix=suffix))
                break
    return candidates


def _by_own_name(dataset: PairedHazeDataset) -> dict[str, list[str]]:
    """Index the hazy images by their names, with and without the extension."""
    index = defaultdict(list)
    for hazy in dataset.hazy.names:  # also those outside the split, whose results must not pass for others'
        for base in {_stem(hazy), fold(basename(hazy))}:
            index[base].append(hazy)
    return index


def _by_scene_name(dataset: PairedHazeDataset) -> dict[str, list[str]]:
    """Index each hazy image that is its scene's only one, by the clear image's stem and by the start of both stems."""
    hazy_versions = Counter(clear for _, clear in dataset.pairs)
    index = defaultdict(list)
    for hazy, clear in dataset.pairs:
        if hazy_versions[clear] == 1:
            for base in {_stem(clear), shared_start(_stem(hazy), _stem(clear))} - {""}:
                index[base].append(hazy)
    return index


def _places(results: Sequence[str], hazy: Sequence[str]) -> dict[str, str] | None:
    """Map each sub-folder of the results to the hazy sub-folder that it stands for. None: sub-folders don't count.

    They count if the results have the hazy images' sub-folders, or if two hazy images differ by nothing else.
    """
    hazy_folders = set(map(_folder, hazy))
    places = {folder: _known_end(folder, hazy_folders) for folder in set(map(_folder, results))}
    has_namesakes = len(set(map(folder_and_stem, hazy))) > len(set(map(_stem, hazy)))
    return places if has_namesakes or any(places.values()) else None


def _known_end(folder: str, known: Collection[str]) -> str:
    """Drop leading folders until the path is `known` or empty: `run/a` may stand for `a`."""
    while folder and folder not in known:
        folder = folder.partition("/")[2]
    return folder


def _folder(name: str) -> str:
    return folder_and_stem(name)[0]


def _stem(name: str) -> str:
    return folder_and_stem(name)[1]


def _ambiguous(results: Source, why: str) -> CasdyfError:
    return CasdyfError(
        f"In {results.root}, {why}. Say how the results are named, with {{}} for the hazy image's name: "
        f"{results.root}/{{}}_dehazed.png, for example."
    )
