"""One rule pairs a whole set, and a missing partner is never replaced by another image."""

from pathlib import Path
from posixpath import splitext
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casdyf_basicsr.data import PairedHazeDataset
from casdyf_basicsr.data.pairing import pair
from casdyf_basicsr.data.sources import Source
from casdyf_basicsr.utils.errors import CasdyfError

# The names of scene {n}'s hazy version {v}, and of its clear image.
NAMINGS = {
    "ITS": ("{n}_{v}_0.9.png", "{n}.png"),
    "OTS": ("part{v}/{n:04}_0.8_0.{v}.jpg", "{n:04}.jpg"),
    "SOTS": ("{n}_{v}.png", "{n}.png"),
    "RESIDE-6K": ("1_{n}.png", "1_{n}.png"),
    "O-HAZE": ("{n:02}_outdoor_hazy.jpg", "{n:02}_outdoor_GT.JPG"),
    "REVIDE": ("scene{n}/00000.jpg", "scene{n}/00000.jpg"),
    "Foggy Cityscapes": ("ulm/ulm_{n}_19_leftImg8bit_foggy_beta_0.0{v}.png", "ulm/ulm_{n}_19_leftImg8bit.png"),
    "HazeSpace2M": ("FL_{n}_L{v}.jpg", "FL_{n}.jpg"),
    "BeDDE": ("town{n}_{v}.png", "town{n}_clear.png"),
    "BeDDE's folders": ("town{n}/fog/town{n}_{v}.png", "town{n}/gt/town{n}_clear.png"),
    "SateHaze1k": ("{n}-inputs.png", "{n}-targets.png"),
    "input and target": ("input_{n}.png", "target_{n}.png"),
    "input in names": ("hazy_input_{n}.png", "clear_input_{n}.png"),
    "Rain100L": ("rain-{n:03}.png", "norain-{n:03}.png"),
    "Rain200H": ("X2/norain-{n}x2.png", "norain-{n}.png"),
    "RainDrop": ("{n}_rain.png", "{n}_clean.png"),
    "LOL-v2": ("low{n:05}.png", "normal{n:05}.png"),
    "leading words": ("hazy_{n:03}.png", "clear_{n:03}.png"),
    "joined words": ("Hazy{n}.png", "GT{n}.png"),
    "numbered words": ("{n}_haze{v}.png", "{n}.png"),
    "such words in names": ("fog_{n}_hazy.png", "fog_{n}_GT.png"),
    "densities in folders": ("level{v}/{n}.png", "images/{n}.png"),
    "densities above scenes": ("level{v}/scene{n}/0.png", "scene{n}/0.png"),
    "densities below scenes": ("scene{n}/level{v}/0.png", "all/scene{n}/0.png"),
    "marked folders": ("scene{n}_hazy/0.png", "scene{n}_GT/0.png"),
    "macOS's accents": (normalize("NFD", "é{n}/zoë.png"), "É{n}/Zoë.png"),
}


class Names(Source):
    def content(self, name):
        raise AssertionError("pairing reads no image")


def paired(hazy, clear):
    return dict(pair(Names(Path("hazy"), list(hazy)), Names(Path("clear"), list(clear)))[0])


def on_disk(files, hazy="hazy", clear="clear", **settings):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    return PairedHazeDataset({"dataroot_lq": hazy, "dataroot_gt": clear, "phase": "val", **settings})


@pytest.mark.parametrize("naming", NAMINGS)
@given(st.lists(st.integers(1, 25), min_size=2, max_size=8, unique=True), st.integers(1, 3))
def test_a_set_pairs_whole_and_a_missing_partner_is_named(naming, scenes, versions):
    hazy, clear = NAMINGS[naming]
    expected = {hazy.format(n=n, v=v): clear.format(n=n) for n in scenes for v in range(1, versions + 1)}
    clear_names = [clear.format(n=n) for n in scenes]
    assert paired(expected, clear_names) == expected
    with pytest.raises(CasdyfError) as refusal:
        paired(expected, clear_names[1:])
    assert f"hazy/{hazy.format(n=scenes[0], v=1)} has no partner in clear" in str(refusal.value)


def tile(name, number):
    """As BasicSR's extract_subimages.py names it."""
    stem, suffix = splitext(name)
    return f"{stem}_s{number:03}{suffix}"


@pytest.mark.parametrize("naming", NAMINGS)
@given(st.lists(st.integers(1, 25), min_size=2, max_size=4, unique=True), st.sampled_from([2, 12, 1000]))
def test_sub_images_pair_by_scene_and_tile(naming, scenes, last_tile):
    hazy, clear = NAMINGS[naming]
    wholes = {hazy.format(n=n, v=v): clear.format(n=n) for n in scenes for v in (1, 2)}
    expected = {tile(name, at): tile(partner, at) for name, partner in wholes.items() for at in (1, last_tile)}
    clear_names = list(dict.fromkeys(expected.values()))
    assert paired(expected, clear_names) == expected
    with pytest.raises(CasdyfError, match=r"_s001\.\w+ has no partner in clear"):
        paired(expected, clear_names[1:])


def test_templates_name_the_scenes_of_sub_images():
    pairs = [(f"raw_{n}_dense_s00{at}.png", f"ref_{n}_s00{at}.png") for n in (1, 2) for at in (1, 2)]
    files = [file for hazy, clear in pairs for file in (f"hazy/{hazy}", f"clear/{clear}")]
    assert on_disk(files, filename_tmpl="raw_{}_*", filename_tmpl_gt="ref_{}").pairs == pairs


def test_a_split_keeps_the_sub_images_of_a_scene_together():
    files = [f"{side}/{n}_s00{at}.png" for side in ("hazy", "clear") for n in (9, 10) for at in (1, 2)]
    assert [clear for _, clear in on_disk(files, split="last_1").pairs] == ["10_s001.png", "10_s002.png"]
    assert [clear for _, clear in on_disk([], split="all_but_last_1").pairs] == ["9_s001.png", "9_s002.png"]


RAIN100L = "norain-001.png rainregion-001.png rainstreak-001.png rainy/rain-001.png"


@pytest.mark.parametrize(
    ("files", "hazy_root", "expected"),
    [
        (RAIN100L, "set/rainy", ("rain-001.png", "norain-001.png")),
        (RAIN100L, "set", ("rainy/rain-001.png", "norain-001.png")),
        ("data/0_rain.png gt/0_clean.png", "set", ("data/0_rain.png", "gt/0_clean.png")),
        ("Low/low00690.png Normal/normal00690.png", "set", ("Low/low00690.png", "Normal/normal00690.png")),
    ],
)
def test_rain_and_low_light_pair_in_the_folders_that_they_come_in(files, hazy_root, expected):
    assert on_disk([f"set/{name}" for name in files.split()], hazy_root, "set").pairs == [expected]


def test_a_clear_root_that_holds_only_folders_may_not_lie_above_the_hazy_one():
    with pytest.raises(CasdyfError, match="lies inside the other"):
        on_disk(["ITS/hazy/1_1_0.9.png", "ITS/trans/1_1.png"], "ITS/hazy", "ITS")


def listing(*lines):
    Path("meta.txt").write_text("\n".join(lines), encoding="utf-8")
    files = [f"{side}/{name}.png" for side in ("hazy", "clear") for name in ("a/1", "b/1", "b/2")]
    return [clear for _, clear in on_disk(files, meta_info_file="meta.txt").pairs]


@pytest.mark.parametrize("above", ["clear/", "hazy/", "../ITS/clear/", "/data/ITS/clear/", "D:\\my data\\clear\\"])
def test_a_meta_info_files_paths_may_start_above_the_root(above):
    assert listing(f"{above}b/1.png (24,32,3)") == ["b/1.png"]
    assert listing(f"{above}a/1.png", f"{above}b/2.png") == ["a/1.png", "b/2.png"]


def test_a_meta_info_files_path_never_passes_for_another_folders():
    with pytest.raises(CasdyfError, match=r"lists clear/c/1\.png, which is no image"):
        listing("clear/a/1.png", "clear/c/1.png")
    with pytest.raises(CasdyfError, match=r"lists test/b/1\.png, which is no image"):
        listing("train/a/1.png", "test/b/1.png")


@pytest.mark.parametrize(
    ("hazy", "clear", "message"),
    [
        ("A/0.jpg B/0.jpg", "A/0.jpg", r"B/0\.jpg has no partner"),
        ("x/A/0.jpg x/B/0.jpg", "x/A/0.jpg x/C/0.jpg", r"x/B/0\.jpg has no partner"),
        ("fog/0.jpg haze/0.jpg", "fog/0.jpg", r"haze/0\.jpg has no partner"),
        ("1.png 1_2.png 1_3.png", "1.png 1_2.png", r"1_3\.png has no partner in clear\. 2 of 3 .* by the same name"),
        ("1_3.png", "1.png 1_2.png", r"1_3\.png has two partners in clear: 1\.png and 1_2\.png"),
        ("01_hazy.png 01_dehazed.png", "01_GT.png", r"01_dehazed\.png has no partner"),
        ("1.png 2.png", "1_1_0.9.png 1_2_0.8.png 2_1_0.9.png", "swapped"),
        ("01_GT.png", "01_hazy.png", "swapped"),
        ("norain-001.png", "rain-001.png", "swapped"),
        ("norain-1.png", "norain-1x2.png", "swapped"),
        ("0_clean.png", "0_rain.png", "swapped"),
        ("normal00001.png", "low00001.png", "swapped"),
        ("raw_1.png", "ref_1.png", r"None of the 1 .* ref_1\.png\. .*filename_tmpl.*\)\.$"),
    ],
)
def test_what_does_not_pair_says_why(hazy, clear, message):
    with pytest.raises(CasdyfError, match=message):
        paired(hazy.split(), clear.split())


def test_one_folder_can_hold_both_sides_and_the_rule_is_logged(log):
    files = ["a/fog/a_1.png", "a/fog/a_2.png", "a/gt/a_clear.png", "a/mask/a_1_mask.png", "b/fog/b_1.png"]
    dataset = on_disk([f"BeDDE/{name}" for name in [*files, "b/gt/b_clear.png"]], "BeDDE", "BeDDE")
    assert dataset.pairs == [(files[0], files[2]), (files[1], files[2]), (files[4], "b/gt/b_clear.png")]
    assert "for its last number, such as a/fog/a_1.png with a/gt/a_clear.png" in log.text


def test_inputs_and_targets_pair_in_one_folder_and_are_not_swapped():
    assert on_disk(["all/357-inputs.png", "all/357-targets.png"], "all", "all").pairs == [
        ("357-inputs.png", "357-targets.png")
    ]
    with pytest.raises(CasdyfError, match="swapped"):
        paired(["357-targets.png"], ["357-inputs.png"])


@pytest.mark.parametrize("roots", [("hazy", "clear"), ("both", "both")])
@pytest.mark.parametrize(
    ("hazy", "clear", "templates"),
    [
        ("Input (A_{n})-0.{n}.jpg", "target_a_{n}.png", ("input ({})-*", "target_{}")),
        ("{n}x1.png", "{n}.png", ("{}x1", None)),
        ("{n}.png", "{n}_ref.png", (None, "{}_ref")),
    ],
)
def test_templates_pair_other_names(hazy, clear, templates, roots):
    pairs = [(hazy.format(n=n), clear.format(n=n)) for n in (1, 11)]
    files = [f"{root}/{name}" for names in pairs for root, name in zip(roots, names, strict=True)]
    assert on_disk(files, *roots, filename_tmpl=templates[0], filename_tmpl_gt=templates[1]).pairs == pairs


def test_a_template_skips_nothing_and_needs_its_braces():
    with pytest.raises(CasdyfError, match=r"2_b\.png has no partner"):
        on_disk(["hazy/1_a.png", "hazy/2_b.png", "clear/1.png", "clear/2.png"], filename_tmpl="{}_a")
    assert len(on_disk([], filename_tmpl="{}")) == 2  # BasicSR's default leaves the rule to us
    with pytest.raises(CasdyfError, match=r"filename_tmpl: '\*_a' must be"):
        on_disk([], filename_tmpl="*_a")
