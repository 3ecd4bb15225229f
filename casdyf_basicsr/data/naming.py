"""The ways in which data sets name a hazy image after its clear one, and programs name a result after its input.

A stem is a file's name without its folder and extension, as `fold` spells it.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from os.path import commonprefix
from posixpath import split, splitext
from unicodedata import normalize

HAZY_WORDS = ("hazy", "haze", "hazed", "foggy", "fog")
CLEAR_WORDS = ("gt", "clear", "clean")
_SEPARATORS = "_-. "


def _any_of(words: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(words)})(?![a-z])")


_HAZY = _any_of(HAZY_WORDS)
_CLEAR = _any_of(CLEAR_WORDS)
_EITHER = _any_of(HAZY_WORDS + CLEAR_WORDS)
# These are kept apart from the words above, since they are also ordinary parts of names, as in input_1_GT.
_INPUT = _any_of(("inputs?",))
_TARGET = _any_of(("targets?",))
_RAIN = _any_of(("rain",))
_NO_RAIN = _any_of(("norain", *CLEAR_WORDS))
_LOW = _any_of(("low",))
_NORMAL = _any_of(("normal",))
_RAIN_LAYER = re.compile(r"(?:^|/)rain(?:region|streak)-[0-9]+\.png$")
_TILE = re.compile(r"(.+)(_s[0-9]{3,})", re.DOTALL)  # as BasicSR's extract_subimages.py names them


@dataclass(frozen=True)
class Rule:
    """Two images pair if their stems give the same key. An empty key means that a stem doesn't follow the rule."""

    description: str
    hazy_key: Callable[[str], str]
    clear_key: Callable[[str], str] = str
    cuts: bool = False
    """It drops the end of a name. If there are clear images `1` and `1_2`, a hazy `1_3` could then show either."""


def fold(text: str) -> str:
    """Normalise letter case and accents, which macOS stores apart from their letters."""
    return normalize("NFC", text).casefold()


def folder_and_stem(name: str) -> tuple[str, str]:
    """Split `City/01_GT.png` into `city` and `01_gt`."""
    folder, file = split(fold(name))
    return folder, splitext(file)[0]


def bases_and_suffixes(stem: str) -> Iterator[tuple[str, str]]:
    """Yield each way to cut a stem at a separator, the longest base first: `1_ffa` gives (1_ffa, '') and (1, _ffa)."""
    yield stem, ""
    for at in reversed(range(1, len(stem))):
        if stem[at] in _SEPARATORS:
            yield stem[:at], stem[at:]


def shared_start(first: str, second: str) -> str:
    """Return what two stems start with, up to its last separator: `01`, of `01_hazy` and `01_gt`."""
    shared = commonprefix([first, second])  # noqa: RUF071  (these are no paths)
    last_separator = max(map(shared.rfind, _SEPARATORS))
    return shared if last_separator < 0 else shared[:last_separator]


def unmarked(text: str, words: re.Pattern[str] = _EITHER) -> str:
    """Return `text` without the last of the words that say which side it is on."""
    marks = list(words.finditer(text))
    if not marks:
        return text
    parts = text[: marks[-1].start()].rstrip(_SEPARATORS), text[marks[-1].end() :].lstrip(_SEPARATORS)
    return "_".join(filter(None, parts))


def scene_and_tile(stem: str) -> tuple[str, str]:
    """Split `1_s001` into `1` and `_s001`. Both are empty if the stem is no sub-image's."""
    match = _TILE.fullmatch(stem)
    return (match[1], match[2]) if match else ("", "")


def clear_ones(names: Sequence[str]) -> list[str]:
    """Return the clear images in a folder that holds both sides, by the first kind of word that marks any."""
    if clear := list(filter(_says_clear, names)):
        return clear
    for word in (_TARGET, _NO_RAIN, _NORMAL):
        if clear := [name for name in names if word.search(fold(name))]:
            return clear
    return []


def is_rain_layer(name: str) -> bool:
    """Return whether it is one of the masks that Rain100L and Rain100H keep among their images."""
    return bool(_RAIN_LAYER.search(name))


def _says_clear(name: str) -> bool:
    """Return whether the last such word in its path is one for clear images."""
    folder, stem = folder_and_stem(name)
    marks = [part for part in folder.split("/") if _EITHER.fullmatch(part)] + _EITHER.findall(stem)
    return bool(marks) and marks[-1] in CLEAR_WORDS


def _without_clear_word(stem: str) -> str:
    return unmarked(stem, _CLEAR) or stem


def _before_hazy_word(stem: str) -> str:
    mark = _HAZY.search(stem)
    return stem[: mark.start()].rstrip(_SEPARATORS) if mark else ""


def _before_first_underscore(stem: str) -> str:
    return stem.partition("_")[0] if "_" in stem else ""


def _before_number(stem: str) -> str:
    start, _, end = stem.rpartition("_")
    return start if end.isdigit() else ""


RULES = (
    Rule("the same name", str),
    Rule("the same name but for hazy and GT or clear", lambda stem: unmarked(stem, _HAZY), _without_clear_word),
    Rule("the name before hazy or foggy", _before_hazy_word, _without_clear_word, cuts=True),
    Rule("the name before the first _", _before_first_underscore, cuts=True),
    Rule("the name before the last _", lambda stem: stem.rpartition("_")[0], cuts=True),
    Rule("the name with GT or clear for its last number", _before_number, _without_clear_word, cuts=True),
    Rule("the same name but for input and target", partial(unmarked, words=_INPUT), partial(unmarked, words=_TARGET)),
    Rule("the same name but for rain and norain", partial(unmarked, words=_RAIN), partial(unmarked, words=_NO_RAIN)),
    Rule("the same name but for low and normal", partial(unmarked, words=_LOW), partial(unmarked, words=_NORMAL)),
    Rule("the name before x2", lambda stem: stem.removesuffix("x2") if stem.endswith("x2") else ""),
)


def best_rule(hazy_stems: Collection[str], clear_stems: Collection[str], rules: Sequence[Rule] = RULES) -> Rule:
    """Return the rule that finds the most clear images. Of equals, take the first that pairs the most hazy ones.

    Pairing every image is not enough: cutting `1_2` and `1_3` down to `1` does so even if a clear `1_2` exists.
    """

    def reach(rule: Rule) -> tuple[int, int]:
        known = set(map(rule.clear_key, clear_stems)) - {""}
        found = Counter(key for key in map(rule.hazy_key, hazy_stems) if key in known)
        return len(found), found.total()

    if all(map(_TILE.fullmatch, hazy_stems)) and all(map(_TILE.fullmatch, clear_stems)):
        rules = [*rules, *map(_for_tiles, rules)]
    return max(rules, key=reach)


def _for_tiles(rule: Rule) -> Rule:
    """Return the rule for sub-images: their scenes follow `rule`, and their tiles have the same number."""

    def key(scene_key: Callable[[str], str], stem: str) -> str:
        scene, tile = scene_and_tile(stem)
        shared = scene_key(scene)
        return shared + tile if shared else ""

    description = f"{rule.description}, and the same tile"
    return Rule(description, partial(key, rule.hazy_key), partial(key, rule.clear_key), rule.cuts)


def rule_from_templates(hazy: str | None, clear: str | None) -> Rule | None:
    """Return the templates' rule, or None if both are missing or `{}`, which is BasicSR's default."""
    hazy = hazy or "{}"
    clear = clear or "{}"
    if hazy == clear == "{}":
        return None
    return Rule(f"the templates {hazy!r} and {clear!r}", template_key(hazy), template_key(clear))


def template_key(template: str) -> Callable[[str], str]:
    """Return a function that gives the text in place of `{}`, or '' for a name that doesn't fit. `*` fits any text."""
    pattern = re.compile(re.escape(fold(template)).replace(r"\*", ".*?").replace(r"\{\}", "(.+?)"), re.DOTALL)

    def key(stem: str) -> str:
        match = pattern.fullmatch(stem)
        return match[1] if match else ""

    return key
