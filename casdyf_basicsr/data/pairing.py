"""Finding each hazy image's clear partner, by one rule for a whole set."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from os.path import commonprefix
from pathlib import Path
from posixpath import join, normpath, splitext

import numpy as np

from ..images import natural_key
from ..utils.errors import CasdyfError, one_line
from .naming import (
    HAZY_WORDS,
    RULES,
    Rule,
    best_rule,
    clear_ones,
    fold,
    folder_and_stem,
    is_rain_layer,
    scene_and_tile,
    unmarked,
)
from .sources import Source

MAX_BORDER = 16
Pairs = list[tuple[str, str]]


class Partners:
    """Finds a file by its stem, whatever its extension and letter case.

    `seekers` are the names that will look for a partner. If they share any sub-folder with `names`, then every partner
    must lie in its seeker's sub-folder. If not, sub-folders don't count.
    """

    def __init__(
        self, names: Sequence[str], root: object, seekers: Iterable[str] | None = None, rule: Rule = RULES[0]
    ) -> None:
        self._root = root
        own_places, self._places = _places(_folders(names), _folders(names if seekers is None else seekers))
        self._by_folder = any(own_places.values())
        files = [(name, own_places[folder], stem) for name in names for folder, stem in [folder_and_stem(name)]]
        self._index: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name, place, stem in files:
            self._index[place, rule.clear_key(stem)].append(name)
        for name, place, stem in files if rule.cuts else ():
            if (place, key := rule.hazy_key(stem)) in self._index and key != rule.clear_key(stem):
                self._index[place, key].append(name)

    def candidates(self, folder: str, stem: str) -> list[str]:
        return self._index.get((self._place(folder), stem), []) if stem else []

    def find(self, folder: str, stems: Sequence[str], for_path: str) -> str:
        """The one file with the first of `stems` that any has."""
        found = next(filter(None, (self.candidates(folder, stem) for stem in stems)), [])
        if not found:
            wanted = " or ".join(dict.fromkeys(f"{join(self._place(folder), stem)}.*" for stem in stems))
            raise CasdyfError(f"{for_path} has no partner in {self._root}: looked for {wanted}.")
        if len(found) > 1:
            raise CasdyfError(f"{for_path} has two partners in {self._root}: {found[0]} and {found[1]}.")
        return found[0]

    def _place(self, folder: str) -> str:
        return self._places.get(folder, folder if self._by_folder else "")


def _folders(names: Iterable[str]) -> set[str]:
    return {fold(folder) for folder in {name.rpartition("/")[0] for name in names}}


def _places(partners: Collection[str], seekers: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
    """For each side's folders, the part of their path on which a pair must agree."""
    literal = _parts(partners) & _parts(seekers)

    def words(folder: str) -> list[str]:  # city/fog and city/gt are one place, and so are a_hazy and a_GT
        return list(filter(None, (part if part in literal else unmarked(part) for part in folder.split("/"))))

    theirs, ours = ({folder: words(folder) for folder in side} for side in (partners, seekers))
    shared = set().union(*theirs.values()) & set().union(*ours.values())
    if not shared:
        return dict.fromkeys(partners, ""), dict.fromkeys(seekers, "")
    idle = set.intersection(*map(set, theirs.values())) - shared  # above or below every partner alike
    return (
        {folder: "/".join(word for word in path if word not in idle) for folder, path in theirs.items()},
        {folder: "/".join([word for word in path if word in shared] or path) for folder, path in ours.items()},
    )


def _parts(folders: Iterable[str]) -> set[str]:
    return {part for folder in folders for part in folder.split("/")}


def pair(hazy: Source, clear: Source, rule: Rule | None = None) -> tuple[Pairs, Rule]:
    """Every hazy image with its partner, and the rule. Without one, it is chosen from the names."""
    hazy_root, clear_root = hazy.root.resolve(), clear.root.resolve()
    if hazy_root == clear_root:
        return _pair_names(*_two_sides(hazy, rule), hazy, clear, rule)
    if hazy_root.parent == clear_root and (beside := [name for name in clear.names if "/" not in name]):
        return _pair_names(hazy.names, beside, hazy, clear, rule)  # as Rain100L's clear images lie beside `rainy`
    if clear_root.is_relative_to(hazy_root) or hazy_root.is_relative_to(clear_root):
        raise CasdyfError(f"One of {hazy.root} and {clear.root} lies inside the other: name the two image folders.")
    return _pair_names(hazy.names, clear.names, hazy, clear, rule)


def listed_pairs(pairs: Pairs, meta_info_file: Path) -> Pairs:
    """Keep the pairs of which the file lists an image. A line may end in the image's shape, as BasicSR writes it."""
    try:
        lines = meta_info_file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise CasdyfError(f"Cannot read the meta_info_file {meta_info_file} as UTF-8: {one_line(error)}") from error
    listed = {normpath(re.sub(r"\s+\([\d, ]+\).*", "", x.strip()).replace("\\", "/")) for x in lines if x.strip()}
    known = {name for names in pairs for name in names}
    paths = _from_the_root(listed, known)
    missing = [path for name, path in paths.items() if name not in known]
    if missing or not listed:
        raise CasdyfError(f"{meta_info_file} lists {min(missing, default='nothing')}, which is no image of a pair.")
    clear_names = {clear for _, clear in pairs}  # where both sides have the same names, the list means these
    return [(hazy, clear) for hazy, clear in pairs if clear in paths or (hazy in paths and hazy not in clear_names)]


def _from_the_root(paths: Collection[str], known: set[str]) -> dict[str, str]:
    """Map the end of each of `paths` to the whole, without as many leading folders as makes the most of them `known`.

    Only folders that all paths share are dropped, so `test/gt/1.png` never passes for `train/gt/1.png` in one list.
    """
    shared_folders = commonprefix([path.split("/")[:-1] for path in paths])  # noqa: RUF071  (of lists, not of text)
    choices = ({path.split("/", count)[-1]: path for path in paths} for count in range(len(shared_folders) + 1))
    return max(choices, key=lambda ends: len(known.intersection(ends)))


def _pair_names(
    hazy_names: Sequence[str], clear_names: Sequence[str], hazy: Source, clear: Source, rule: Rule | None
) -> tuple[Pairs, Rule]:
    hazy_names = [name for name in hazy_names if not is_rain_layer(name)] or hazy_names
    stems = _stems(hazy_names)
    rule = best_rule(stems, _stems(clear_names), [rule] if rule else RULES)
    partners = Partners(clear_names, clear.root, hazy_names, rule)
    pairs, unpaired = [], []
    for name, stem in zip(hazy_names, stems, strict=True):
        folder = fold(name.rpartition("/")[0])
        found = partners.candidates(folder, rule.hazy_key(stem))
        if len(found) == 1:
            pairs.append((name, found[0]))
        else:
            unpaired.append((name, found))
    if not unpaired:
        return pairs, rule
    name, found = unpaired[0]
    fault = f"two partners in {clear.root}: {found[0]} and {found[1]}" if found else f"no partner in {clear.root}"
    if pairs:
        example = " with ".join(pairs[0])
        context = f"{len(pairs)} of {len(hazy_names)} images pair by {rule.description}, such as {example}"
    else:
        context = f"None of the {len(hazy_names)} images pairs. Are the sides swapped? A clear one is {clear_names[0]}"
    advice = "For other ways of naming, set filename_tmpl and filename_tmpl_gt (see docs/datasets.md)"
    raise CasdyfError(f"{hazy.path(name)} has {fault}. {context}. {advice}.")


def _stems(names: Iterable[str]) -> list[str]:
    return [folder_and_stem(name)[1] for name in names]


def _two_sides(source: Source, rule: Rule | None) -> tuple[list[str], list[str]]:
    """The hazy and the clear names in a folder that holds both, as NH-HAZE's and BeDDE's do."""
    clear = clear_ones(source.names)
    if rule is not None:
        keys = {name: (rule.hazy_key(stem), rule.clear_key(stem)) for name in source.names for stem in _stems([name])}
        if any(hazy != key for hazy, key in keys.values()):  # the template that explains more of a name has it
            clear = [name for name, (hazy, key) in keys.items() if key and (not hazy or len(key) < len(hazy))]
    others = sorted(set(source.names) - set(clear), key=natural_key)
    # Beside a folder called hazy, the other folders hold masks or transmission maps.
    hazy = [name for name in others if _parts([folder_and_stem(name)[0]]).intersection(HAZY_WORDS)] or others
    if not clear or not hazy:
        raise CasdyfError(f"{source.root} is given for both sides, so it must hold NAME_hazy and NAME_GT images.")
    return hazy, clear


def choose(names: Sequence[str], split: str, root: object) -> set[str]:
    """The distinct `names` that `split` selects. The sub-images of one scene stay together."""
    if split == "all":
        return set(names)
    scenes = _scenes(names)
    ordered = sorted(set(scenes.values()), key=natural_key)
    kind, _, number = split.rpartition("_")
    count = int(number)
    if count + (kind == "all_but_last") > len(ordered):
        raise CasdyfError(f"{root} has {len(ordered)} scenes, too few for split: {split}.")
    chosen = set({"first": ordered[:count], "last": ordered[-count:], "all_but_last": ordered[:-count]}[kind])
    return {name for name, scene in scenes.items() if scene in chosen}


def _scenes(names: Sequence[str]) -> dict[str, str]:
    """Map each clear image to the one that it was cut from, or to itself unless all are tiles of several scenes."""
    wholes = {name: scene_and_tile(splitext(name)[0])[0] for name in names}
    are_tiles = all(wholes.values()) and len(set(wholes.values())) > 1
    return wholes if are_tiles else {name: name for name in names}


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
