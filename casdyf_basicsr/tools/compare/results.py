"""Finding each hazy image's result in a folder that someone else's program wrote."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from os.path import commonprefix
from posixpath import split, splitext

from ...data import PairedHazeDataset
from ...data.sources import Source
from ...utils.errors import CasdyfError

_SEPARATORS = "_-. "


def find_results(results: Source, dataset: PairedHazeDataset, template: str | None = None) -> list[str]:
    """Return the name of each image's result. All must follow one naming rule, and no other file may fit it.

    A result is named as its hazy image, or as its scene if that has one haze, maybe with a suffix.
    `template`, such as `{}_dehazed.png`, leaves out the files that it doesn't fit.
    """
    owners = _owners(dataset)
    found: dict[str, list[tuple[str, tuple[bool, str]]]] = defaultdict(list)
    for name in results.names:
        for base, suffix in _splits(split(name)[1].casefold(), template):
            if base in owners:
                numbered = re.fullmatch(r"[\W\d_]+", suffix)  # after a scene's name, that is another haze of it
                for hazy, by_scene in owners[base]:
                    if not (by_scene and numbered):
                        found[hazy].append((name, (by_scene, suffix)))
                break

    folders = {_folder(hazy) for hazy in dataset.hazy.names}

    @cache
    def place(folder: str) -> str:
        """The hazy sub-folder that a sub-folder of the results stands for."""
        return folder if not folder or folder in folders else place(folder.partition("/")[2])

    # Sub-folders count if the results have them, or if hazy images differ by nothing else.
    namesakes = len({(_folder(x), _stem(x)) for x in dataset.hazy.names}) > len(set(map(_stem, dataset.hazy.names)))
    nested = namesakes or any(place(_folder(name)) for name in results.names)
    chosen: list[str] = []
    rules: dict[tuple[bool, str], str] = {}
    for hazy, _ in dataset.pairs:
        fitting = [x for x in found[hazy] if not nested or place(_folder(x[0])) == _folder(hazy)]
        fitting = [x for x in fitting if _stem(x[0]) == split(hazy)[1].casefold()] or fitting  # a.jpg.png beside a.png
        if not fitting:
            wanted = (template or "{}.*").replace("{}", splitext(split(hazy)[1])[0])
            raise CasdyfError(f"{dataset.hazy.path(hazy)} has no partner in {results.root}: looked for {wanted}.")
        if len(fitting) > 1:
            raise _ambiguous(results, f"{fitting[0][0]} and {fitting[1][0]} could both be the result of {hazy}")
        chosen.append(fitting[0][0])
        rules.setdefault(fitting[0][1], chosen[-1])
    if len(rules) > 1:
        raise _ambiguous(results, "{} and {} are not named alike".format(*rules.values()))
    for name, uses in Counter(chosen).items():
        if uses > 1:
            raise CasdyfError(f"{results.path(name)} would count as the result of {uses} images.")
    return chosen


def _owners(dataset: PairedHazeDataset) -> dict[str, list[tuple[str, bool]]]:
    """Map each name that a result may start with to its hazy images, each with whether it is the scene's name."""
    by_hazy, by_scene = defaultdict(list), defaultdict(list)
    for hazy in dataset.hazy.names:  # also those outside the split, whose results must not pass for others'
        for base in {_stem(hazy), split(hazy)[1].casefold()}:
            by_hazy[base].append((hazy, False))
    hazes = Counter(clear for _, clear in dataset.pairs)
    for hazy, clear in dataset.pairs:
        if hazes[clear] == 1:
            shared = commonprefix([_stem(hazy), _stem(clear)])  # noqa: RUF071  (01, of 01_hazy and 01_GT)
            for base in {_stem(clear), re.sub(r"[-_. ][^-_. ]*$", "", shared)} - {""}:
                by_scene[base].append((hazy, True))
    return {**by_scene, **by_hazy}


def _splits(file: str, template: str | None) -> Iterator[tuple[str, str]]:
    """Yield the ways to split a file's name into a base and a suffix, the longest base first."""
    if template is not None:
        pattern = re.escape(template.casefold()).replace(r"\{\}", "(.+)")
        if match := re.fullmatch(pattern, splitext(file)[0]) or re.fullmatch(pattern, file):
            yield match[1], ""
        return
    stem = splitext(file)[0]
    yield stem, ""
    yield from ((stem[:at], stem[at:]) for at in reversed(range(1, len(stem))) if stem[at] in _SEPARATORS)


def _folder(name: str) -> str:
    return split(name)[0].casefold()


def _stem(name: str) -> str:
    return splitext(split(name)[1])[0].casefold()


def _ambiguous(results: Source, why: str) -> CasdyfError:
    return CasdyfError(
        f"In {results.root}, {why}. Say how the results are named, with {{}} for the hazy image's name: "
        f"{results.root}/{{}}_dehazed.png, for example."
    )
