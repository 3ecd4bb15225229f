"""Which file in a folder of results belongs to which hazy image."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casdyf_basicsr.tools.compare.results import find_results
from casdyf_basicsr.utils.errors import CasdyfError


def find(pairs, results, template=None, outside_the_split=()):
    """`pairs` are `HAZY:CLEAR`, or one name for both."""

    def folder(root, names):
        return SimpleNamespace(root=root, names=names, path=lambda name: f"{root}/{name}")

    listed = [(pair.partition(":")[0], pair.rpartition(":")[2]) for pair in pairs.split()]
    dataset = SimpleNamespace(pairs=listed, hazy=folder("hazy", [x for x, _ in listed] + list(outside_the_split)))
    return " ".join(find_results(folder("theirs", results.split()), dataset, template))


@pytest.mark.parametrize(
    ("pairs", "results", "expected"),
    [
        ("1.jpg 10.jpg", "10.PNG 1.png notes.png", "1.png 10.PNG"),
        ("1.png 1_2.png", "1_FFA.png 1_2_FFA.png", "1_FFA.png 1_2_FFA.png"),
        ("01_hazy.png:01_GT.png", "01_GT.png", "01_GT.png"),
        ("01_hazy.png:01_GT.png", "01_dehazed.png", "01_dehazed.png"),
        ("1_0.8_0.2.jpg:1.png", "1.png", "1.png"),
        ("1_1.png:1.png 1_2.png:1.png", "1.png 1_1.png 1_2.png 1_3.png", "1_1.png 1_2.png"),
        ("a.jpg a.png", "a.jpg.png a.png", "a.jpg.png a.png"),
        ("A/0.png B/0.png", "run/B/0.png run/A/0.png", "run/A/0.png run/B/0.png"),
        ("A/0.png B/1.png", "0.png 1.png", "0.png 1.png"),
        ("0.png A/0.png", "0.png A/0.png", "0.png A/0.png"),
        ("caf\u00e9.png", "cafe\u0301_out.png", "cafe\u0301_out.png"),  # macOS stores an accent apart from its letter
    ],
)
def test_results_as_programs_name_them(pairs, results, expected):
    assert find(pairs, results) == expected


@pytest.mark.parametrize(
    ("pairs", "results", "message"),
    [
        ("1.png", "1.png 1_dehazed.png", r"1\.png and 1_dehazed\.png could both be"),
        ("1.png 2.png", "1.png 2.png 1_dehazed.png", "could both be"),
        ("01_hazy.png:01_GT.png", "01_hazy.png 01_out.png", "could both be"),
        ("1.png 2.png", "1.png 2_dehazed.png", "not named alike"),
        ("1.png 2.png", "1.png", r"hazy/2\.png has no partner in theirs"),
        ("1_1.png:1.png", "1_2.png", "no partner"),
        ("A/0.png B/0.png", "A/0.png", r"B/0\.png has no partner"),
        ("A/0.png B/1.png", "A/0.png A/1.png", r"B/1\.png has no partner"),
        ("a.jpg a.png", "a.png", "result of 2 images"),
    ],
)
def test_doubt_is_an_error(pairs, results, message):
    with pytest.raises(CasdyfError, match=message):
        find(pairs, results)


def test_a_template_says_which_file_is_meant():
    results = "1.png 1_dehazed.png out_1.jpg"
    found = [find("1.png", results, template) for template in ("{}.png", "{}_dehazed.png", "out_{}")]
    assert found == results.split()
    assert find("1.png 2.png", "1.png 1_31dB.png 2_28dB.png", "{}_*dB.png") == "1_31dB.png 2_28dB.png"


def test_the_result_of_an_image_outside_the_split_is_not_taken():
    with pytest.raises(CasdyfError, match="no partner"):
        find("a.png", "a_b.png", outside_the_split=["a_b.png"])


@given(
    st.sets(st.sampled_from(["1", "11", "1_1", "1_2", "1_1_1", "1_0.9", "2"]), min_size=1),
    st.sampled_from(["", "_out", "-x4"]),
)
def test_names_that_start_alike_each_get_their_own(stems, suffix):
    results = " ".join(f"{stem}{suffix}.png" for stem in sorted(stems))
    assert find(" ".join(f"{stem}.jpg" for stem in sorted(stems)), results) == results
