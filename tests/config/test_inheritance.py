"""Which of several `_base_` files wins, and `casdyf options --resolve`, which shows it."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import casdyf

from casdyf_basicsr.config import SHIPPED, read_options
from casdyf_basicsr.utils.errors import CasdyfError


def read(**files):
    """Write the files, and read the last."""
    for name, text in files.items():
        Path(f"{name}.yml").write_text(text, encoding="utf-8")
    return read_options(Path(f"{name}.yml"))


@pytest.mark.parametrize("bases", ["variant.yml, budget.yml", "budget.yml, variant.yml"])
def test_a_shared_ancestor_undoes_neither_base(bases):
    options = read(
        variant="_base_: casdyf::train_casdyf_its.yml\nnetwork_g: {_delete_: true, type: AODNet}\nval: ~",
        budget=f"_base_: {SHIPPED}/baselines/../train_casdyf_its.yml\ntrain: {{total_iter: 7}}",
        run=f"_base_: [{bases}]",
    )
    assert options["network_g"] == {"type": "AODNet"}
    assert (options["val"], options["train"]["total_iter"], options["train"]["clip_grad_norm"]) == (None, 7, 0.001)


def test_a_bases_own_value_beats_one_that_a_later_base_inherits_from_elsewhere():
    options = read(budget="train: {total_iter: 7}", run="_base_: [budget.yml, casdyf::train_casdyf_indoor.yml]")
    assert options["train"]["total_iter"] != 7  # that file's own
    options = read(run="_base_: [budget.yml, casdyf::ablations/table5_rmb1.yml]")
    assert options["train"]["total_iter"] == 7


def test_a_file_beats_its_ancestor_even_if_that_is_listed_later():
    assert read(old="x: 1", new="_base_: old.yml\nx: 2", run="_base_: [new.yml, old.yml]") == {"x": 2}


def test_bases_that_disagree_on_an_order_are_refused():
    with pytest.raises(CasdyfError, match=r"run\.yml: .* inherit from .*a\.yml and .*b\.yml in opposite orders"):
        read(
            a="x: 1", b="x: 2", ab="_base_: [a.yml, b.yml]", ba="_base_: [b.yml, a.yml]", run="_base_: [ab.yml, ba.yml]"
        )


@st.composite
def families(draw):
    """For each file, its bases among the files before it."""
    return [[]] + [draw(st.lists(st.integers(0, number), unique=True, max_size=3)) for number in range(5)]


@pytest.mark.slow
@settings(max_examples=100)
@given(families())
def test_an_inherited_value_never_beats_an_own_one(bases_of):
    """Each two files set one key, which no other sets. So its value tells which of the two wins."""
    files = range(len(bases_of))

    def ancestors(file):
        return {found for base in bases_of[file] for found in (base, *ancestors(base))}

    def key(*pair):
        return "{}_or_{}".format(*sorted(pair))

    with TemporaryDirectory() as folder:
        for file in files:
            content = {"_base_": [f"{base}.yml" for base in bases_of[file]]}
            content["section"] = {key(file, other): file for other in files}
            Path(folder, f"{file}.yml").write_text(yaml.safe_dump(content))
        try:
            winners = [read_options(Path(folder, f"{file}.yml"))["section"] for file in files]
        except CasdyfError as error:
            assume("opposite orders" not in str(error))
            raise

    for file, bases in enumerate(bases_of):
        inherited = set().union(*map(ancestors, bases))
        assert all(winners[file][key(file, other)] == file for other in files)
        assert all(key(other, other) in winners[file] for other in ancestors(file))
        for place, base in enumerate(bases):
            if base not in inherited:
                beaten = {*inherited, *bases[:place]}
                assert all(winners[file][key(base, other)] == base for other in beaten)
            # What a base has settled among its own ancestors stays so.
            settled = [key(one, other) for one in (base, *ancestors(base)) for other in ancestors(base)]
            assert all(winners[file][pair] == winners[base][pair] for pair in settled)


def test_resolve_prints_one_file_that_says_the_same():
    options = read(run="_base_: casdyf::train_casdyf_its_quick.yml\nname: 010\ntest_sets: [Köln]\nval: ~")
    printed = casdyf("options", "--resolve", "run.yml").stdout
    assert "_base_" not in printed and "Köln" in printed
    assert read(resolved=printed) == options == yaml.safe_load(printed)


def test_options_needs_a_folder_or_a_file():
    with pytest.raises(CasdyfError, match="Name a FOLDER"):
        casdyf("options")
    with pytest.raises(CasdyfError, match=r"Cannot read missing\.yml"):
        casdyf("options", "--resolve", "missing.yml")
