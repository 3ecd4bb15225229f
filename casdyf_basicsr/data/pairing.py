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
        files = []
        for name in names:
            folder, stem = folder_and_stem(name)
            files.append((name, own_places[folder], stem))
        self._index: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name, place, stem in files:
            self._index[place, rule.clear_key(stem)].append(name)
        if rule.cuts:  # list a clear `1_2` under `1` as well, so that a hazy `1_3` is seen to have two partners
            for name, place, stem in files:
                key = rule.hazy_key(stem)
                if (place, key) in self._index and key != rule.clear_key(stem):
                    self._index[place, key].append(name)

    def candidates(self, folder: str, stem: str) -> list[str]:
        return self._index.get((self._place(folder), stem), []) if stem else []

    def find(self, folder: str, stems: Sequence[str], for_path: str) -> str:
        """Return the one file that has the stem. The `stems` are tried in turn, until a file has one."""
        found = next(filter(None, (self.candidates(folder, stem) for stem in stems)), [])
        if not found:
            wanted = " or ".join(dict.fromkeys(f"{join(self._place(folder), stem)}.*" for stem in stems))
            raise no_partner(for_path, self._root, wanted)
        if len(found) > 1:
            raise CasdyfError(f"{for_path} has two partners in {self._root}: {found[0]} and {found[1]}.")
        return found[0]

    def _place(self, folder: str) -> str:
        return self._places.get(folder, folder if self._by_folder else "")


def no_partner(path: str, root: object, wanted: str) -> CasdyfError:
    return CasdyfError(f"{path} has no partner in {root}: looked for {wanted}.")


def _folders(names: Iterable[str]) -> set[str]:
    return {fold(folder) for folder in {name.rpartition("/")[0] for name in names}}


def _places(partners: Collection[str], seekers: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Map each side's folders to their places. A place is the part of a folder's path on which a pair must agree."""
    on_both_sides = _parts(partners) & _parts(seekers)

    def words(folder: str) -> list[str]:  # city/fog and city/gt are one place, and so are a_hazy and a_GT
        parts = (part if part in on_both_sides else unmarked(part) for part in folder.split("/"))
        return [part for part in parts if part]

    partner_words = {folder: words(folder) for folder in partners}
    seeker_words = {folder: words(folder) for folder in seekers}
    shared = set().union(*partner_words.values()) & set().union(*seeker_words.values())
    if not shared:
        return dict.fromkeys(partners, ""), dict.fromkeys(seekers, "")

    # A word that every partner has, and no seeker, tells nothing apart.
    idle = set.intersection(*map(set, partner_words.values())) - shared
    partner_places = {}
    for folder, path in partner_words.items():
        partner_places[folder] = "/".join(word for word in path if word not in idle)
    seeker_places = {}
    for folder, path in seeker_words.items():
        seeker_places[folder] = "/".join([word for word in path if word in shared] or path)
    return partner_places, seeker_places


def _parts(folders: Iterable[str]) -> set[str]:
    return {part for folder in folders for part in folder.split("/")}


def pair(hazy: Source, clear: Source, rule: Rule | None = None) -> tuple[Pairs, Rule]:
    """Return every hazy image with its partner, and the rule. If no rule is given, one is chosen from the names."""
    hazy_root = hazy.root.resolve()
    clear_root = clear.root.resolve()
    if hazy_root == clear_root:
        return _pair_names(*_two_sides(hazy, rule), hazy, clear, rule)
    if hazy_root.parent == clear_root:  # as Rain100L's clear images lie beside the folder `rainy`
        beside = [name for name in clear.names if "/" not in name]
        if beside:
            return _pair_names(hazy.names, beside, hazy, clear, rule)
    if clear_root.is_relative_to(hazy_root) or hazy_root.is_relative_to(clear_root):
        raise CasdyfError(f"One of {hazy.root} and {clear.root} lies inside the other: name the two image folders.")
    return _pair_names(hazy.names, clear.names, hazy, clear, rule)


def listed_pairs(pairs: Pairs, meta_info_file: Path) -> Pairs:
    """Keep the pairs of which the file lists an image. A line may end in the image's shape, as BasicSR writes it."""
    try:
        lines = meta_info_file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise CasdyfError(f"Cannot read the meta_info_file {meta_info_file} as UTF-8: {one_line(error)}") from error
    listed = {_listed_path(line) for line in lines if line.strip()}
    known = {name for names in pairs for name in names}
    paths = _from_the_root(listed, known)
    missing = [path for name, path in paths.items() if name not in known]
    if missing or not listed:
        raise CasdyfError(f"{meta_info_file} lists {min(missing, default='nothing')}, which is no image of a pair.")
    clear_names = {clear for _, clear in pairs}  # where both sides have the same names, the list means these
    return [(hazy, clear) for hazy, clear in pairs if clear in paths or (hazy in paths and hazy not in clear_names)]


def _listed_path(line: str) -> str:
    without_shape = re.sub(r"\s+\([\d, ]+\).*", "", line.strip())
    return normpath(without_shape.replace("\\", "/"))


def _from_the_root(paths: Collection[str], known: set[str]) -> dict[str, str]:
    """Drop leading folders from `paths`, until the most of them are `known`. Map each shortened path to the whole.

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
    pairs = []
    unpaired = []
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
    """Return the hazy and the clear names in a folder that holds both, as NH-HAZE's and BeDDE's do."""
    clear = clear_ones(source.names)
    if rule is not None:
        stems = dict(zip(source.names, _stems(source.names), strict=True))
        if any(rule.hazy_key(stem) != rule.clear_key(stem) for stem in stems.values()):
            clear = [name for name, stem in stems.items() if _fits_clear_template(stem, rule)]
    others = sorted(set(source.names) - set(clear), key=natural_key)
    # Beside a folder called hazy, the other folders hold masks or transmission maps.
    hazy = [name for name in others if _parts([folder_and_stem(name)[0]]).intersection(HAZY_WORDS)] or others
    if not clear or not hazy:
        raise CasdyfError(f"{source.root} is given for both sides, so it must hold NAME_hazy and NAME_GT images.")
    return hazy, clear


def _fits_clear_template(stem: str, rule: Rule) -> bool:
    """If both templates fit, the one that explains more of the name wins. That one leaves the shorter key."""
    hazy_key = rule.hazy_key(stem)
    clear_key = rule.clear_key(stem)
    return bool(clear_key) and (not hazy_key or len(clear_key) < len(hazy_key))


def choose(names: Sequence[str], split: str, root: object) -> set[str]:
    """Return the distinct `names` that `split` selects. The sub-images of one scene stay together."""
    if split == "all":
        return set(names)
    scenes = _scenes(names)
    ordered = sorted(set(scenes.values()), key=natural_key)
    kind, _, number = split.rpartition("_")
    count = int(number)
    needed = count + 1 if kind == "all_but_last" else count
    if needed > len(ordered):
        raise CasdyfError(f"{root} has {len(ordered)} scenes, too few for split: {split}.")
    chosen = set({"first": ordered[:count], "last": ordered[-count:], "all_but_last": ordered[:-count]}[kind])
    return {name for name, scene in scenes.items() if scene in chosen}


def _scenes(names: Sequence[str]) -> dict[str, str]:
    """Map each clear image to its scene: itself, or, if all are tiles of several images, the one it was cut from."""
    wholes = {name: scene_and_tile(splitext(name)[0])[0] for name in names}
    are_tiles = all(wholes.values()) and len(set(wholes.values())) > 1
    return wholes if are_tiles else {name: name for name in names}


def trim_border(clear: np.ndarray, hazy: np.ndarray, clear_path: str, hazy_path: str) -> np.ndarray:
    """Crop `clear` to the size of `hazy`. SOTS indoor's clear images have 10 more pixels on each side."""
    rows = clear.shape[0] - hazy.shape[0]
    columns = clear.shape[1] - hazy.shape[1]
    if rows != columns or rows % 2 or not 0 <= rows <= min(2 * MAX_BORDER, min(hazy.shape[:2]) - 1):
        raise CasdyfError(
            f"{hazy_path} is {hazy.shape[1]}×{hazy.shape[0]} but {clear_path} is {clear.shape[1]}×{clear.shape[0]}. "
            f"The clear image may only be larger by an even border of up to {MAX_BORDER} pixels."
        )
    border = rows // 2
    return clear[border : border + hazy.shape[0], border : border + hazy.shape[1]]
