"""The one rule that pairs hazy images with clear ones in every benchmark."""

import re
from collections import defaultdict
from collections.abc import Sequence
from posixpath import split, splitext

import numpy as np

from ..images import natural_key
from ..utils.errors import CasdyfError
from .sources import Source

MAX_BORDER = 16
_HAZY_MARK = re.compile(r"_haz[ye]")


class Partners:
    """Finds a file by its stem, whatever its extension and letter case."""

    def __init__(self, names: Sequence[str], root: object) -> None:
        self._root = root
        self._everywhere: dict[str, list[str]] = defaultdict(list)
        self._by_folder: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name in names:
            folder, stem = folder_and_stem(name)
            self._everywhere[stem].append(name)
            if folder:
                self._by_folder[folder][stem].append(name)

    def find(self, folder: str, stems: Sequence[str], for_path: str) -> str:
        """The one file with the first of `stems` that any has. A sub-folder of the same name is searched alone."""
        index = self._by_folder.get(folder, self._everywhere)
        found = next((index[stem] for stem in stems if stem in index), [])
        if not found:
            wanted = " or ".join(dict.fromkeys(f"{stem}.*" for stem in stems))
            raise CasdyfError(f"{for_path} has no partner in {self._root}: looked for {wanted}.")
        if len(found) > 1:
            raise CasdyfError(f"{for_path} has two partners in {self._root}: {found[0]} and {found[1]}.")
        return found[0]


def folder_and_stem(name: str) -> tuple[str, str]:
    folder, file = split(name.casefold())
    return folder, splitext(file)[0]


def clear_stems(hazy_stem: str) -> tuple[str, ...]:
    return hazy_stem, _HAZY_MARK.sub("_gt", hazy_stem), hazy_stem.partition("_")[0]


def pair(hazy: Source, clear: Source) -> list[tuple[str, str]]:
    hazy_names, clear_names = hazy.names, clear.names
    hazy_root, clear_root = hazy.root.resolve(), clear.root.resolve()
    if hazy_root == clear_root:  # NH-HAZE
        clear_names = [name for name in clear.names if folder_and_stem(name)[1].endswith("_gt")]
        hazy_names = sorted(set(hazy.names) - set(clear_names), key=natural_key)
        if not clear_names or not hazy_names:
            raise CasdyfError(f"{hazy.root} is given for both sides, so it must hold NAME_hazy and NAME_GT images.")
    elif clear_root.is_relative_to(hazy_root) or hazy_root.is_relative_to(clear_root):
        raise CasdyfError(f"One of {hazy.root} and {clear.root} lies inside the other: name the two image folders.")
    partners, prefix = Partners(clear_names, clear.root), f"{hazy.root}/"
    pairs, faults = [], []
    for name in hazy_names:
        folder, stem = folder_and_stem(name)
        try:
            pairs.append((name, partners.find(folder, clear_stems(stem), prefix + name)))
        except CasdyfError as error:
            faults.append(str(error))
    if faults:
        raise CasdyfError(faults[0] + f" {len(faults) - 1} more images can't be paired either." * (len(faults) > 1))
    return pairs


def choose(names: Sequence[str], split: str, root: object) -> set[str]:
    """The distinct `names` that `split` selects."""
    if split == "all":
        return set(names)
    ordered = sorted(set(names), key=natural_key)
    kind, _, number = split.rpartition("_")
    count = int(number)
    if count + (kind == "all_but_last") > len(ordered):
        raise CasdyfError(f"{root} has {len(ordered)} scenes, too few for split: {split}.")
    return set({"first": ordered[:count], "last": ordered[-count:], "all_but_last": ordered[:-count]}[kind])


def trim_border(clear: np.ndarray, hazy: np.ndarray, clear_path: str, hazy_path: str) -> np.ndarray:
    """SOTS indoor's clear images have 10 more pixels on each side than its hazy ones."""
    rows, columns = clear.shape[0] - hazy.shape[0], clear.shape[1] - hazy.shape[1]
    if rows != columns or rows % 2 or not 0 <= rows <= min(2 * MAX_BORDER, min(hazy.shape[:2]) - 1):
        raise CasdyfError(
            f"{hazy_path} is {hazy.shape[1]}×{hazy.shape[0]} but {clear_path} is {clear.shape[1]}×{clear.shape[0]}. "
            f"The clear image may only be larger by an even border of up to {MAX_BORDER} pixels."
        )
    border = rows // 2
    return clear[border : border + hazy.shape[0], border : border + hazy.shape[1]]
