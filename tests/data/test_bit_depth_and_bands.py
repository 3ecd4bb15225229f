"""Sets of 12 bits in 16-bit files, and of four bands, in training, tests, `check` and `compare`."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical, casdyf, evaluate, hazed, read_csv, save, scene, tiny_checkpoint
from tiny_runs import resume, start, step_of

from casdyf_basicsr.data import PairedHazeDataset, SyntheticHazeDataset
from casdyf_basicsr.tools.compare import figure
from casdyf_basicsr.utils.errors import CasdyfError

CLEAR = scene(0, 48, 64)
HAZY = hazed(CLEAR)
PSNR = 10 * np.log10(255**2 / np.mean((HAZY - CLEAR.astype(float)) ** 2))
ROOTS = {"dataroot_lq": "hazy", "dataroot_gt": "clear"}
ASKED = r"\.tif and the other 16-bit files .* at most 12 bits\. Set bit_depth"


@pytest.fixture(autouse=True)
def _coarse_figure(monkeypatch):
    monkeypatch.setattr(figure, "DPI", 40)


def in_bits(pixels, bits):
    return np.uint16((pixels * ((2**bits - 1) / 255)).round())


def write(path, samples, **settings):
    Path(path).parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, samples, photometric="rgb", **settings)


def write_pair(bits):
    write("hazy/a.tif", in_bits(HAZY, bits))
    write("clear/a.tif", in_bits(CLEAR, bits))


def overrides(*keys, **settings):
    return [f"datasets:{key}:{name}={value}" for key in keys for name, value in (ROOTS | settings).items()]


def check(**settings):
    sets = {"test": {"type": "PairedHazeDataset", **ROOTS, **settings}}
    Path("a.yml").write_text(json.dumps({"name": "a", "datasets": sets, "path": {"pretrain_network_g": "a.pth"}}))
    return casdyf("check", "-opt", "a.yml")


def compare(*arguments):
    """The command's output, and each name's PSNR."""
    flags = "--hazy hazy --clear clear -o out --device cpu --overwrite --no-costs --metrics psnr"
    done = casdyf("compare", *flags.split(), *arguments)
    assert done.exit_code == 0, done.output
    return done.stdout, {row["name"]: float(row["psnr"]) for row in read_csv("out/summary.csv")}


def test_twelve_bits_are_never_taken_for_sixteen():
    write_pair(12)
    checked = check()
    assert checked.exit_code == 1
    assert "Set bit_depth" in checked.stdout
    for command in (
        lambda: start(*overrides("train", "val")),
        lambda: evaluate(*overrides("test"), f"path:pretrain_network_g={tiny_checkpoint()}"),
        lambda: compare("levels"),
    ):
        with pytest.raises(CasdyfError, match=ASKED):
            command()


@pytest.mark.parametrize("kind", ["disk", "lmdb", "decoded"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_the_bit_depth_gives_the_picture_its_whole_range(bits, kind):
    write_pair(bits)
    settings = ROOTS | {"phase": "val", "keep_decoded": kind == "decoded"}
    if kind == "lmdb":
        assert casdyf("lmdb", "hazy").exit_code == casdyf("lmdb", "clear").exit_code == 0
        settings |= {"dataroot_lq": "hazy.lmdb", "dataroot_gt": "clear.lmdb", "io_backend": {"type": "lmdb"}}
    with pytest.raises(CasdyfError, match=f"at most {bits} bits"):
        PairedHazeDataset(settings)
    item = PairedHazeDataset(settings | {"bit_depth": bits})[0]
    for side, pixels in (("lq", HAZY), ("gt", CLEAR)):
        np.testing.assert_allclose(item[side].permute(1, 2, 0), in_bits(pixels, bits) / (2**bits - 1), atol=2e-5)


@given(bits=st.integers(8, 14), level=st.integers(0, 2**16 - 1))
def test_any_level_is_scaled_exactly_and_a_stray_becomes_white(bits, level, tmp_path_factory):
    white = 2**bits - 1
    folder = tmp_path_factory.mktemp("set")
    samples = np.full((32, 32, 3), level % 2**bits, np.uint16)
    samples[0, 0] = max(level, white)
    write(folder / "a.tif", samples)
    hazy = PairedHazeDataset({"dataroot_lq": str(folder), "phase": "val", "bit_depth": bits})[0]["lq"]
    assert hazy[:, 0, 0].tolist() == [1, 1, 1]
    np.testing.assert_allclose(hazy[:, 1:], level % 2**bits / white, atol=2e-5)


@pytest.mark.slow
def test_the_bit_depth_holds_in_training_validation_tests_and_check(log):
    write_pair(12)
    start(*overrides("train", "val", bit_depth=12))
    assert check(bit_depth=12).exit_code == 0
    weights = "experiments/casdyf_its/models/net_g_latest.pth"
    evaluate(*overrides("test", bit_depth=12), f"path:pretrain_network_g={weights}", "network_g=~")
    psnr = compare(f"ours={weights}", "--bit-depth", "12")[1]["ours"]
    assert psnr < 20
    assert log.text.count(f"{psnr:.3f}"[:-1]) >= 2  # in validation, and in the test
    with pytest.raises(CasdyfError, match=r"datasets\.train\.bit_depth was 12, and is now 14"):
        resume(*overrides("train", bit_depth=14), *overrides("val", bit_depth=12), "train:total_iter=10")


@pytest.mark.slow
def test_compare_scores_results_of_the_sets_range_and_of_all_16_bits_alike():
    write_pair(12)
    assert casdyf("dehaze", "hazy", "-w", "levels", "-o", "kept", "--device", "cpu").exit_code == 0
    write("stretched/a.tif", np.uint16(tifffile.imread("kept/a.tif") * (65535 / 4095)))
    scores = compare("levels", "kept", "stretched", "--bit-depth", "12")[1]
    assert scores["input"] == pytest.approx(PSNR, abs=0.01)
    assert scores["kept"] == pytest.approx(scores["stretched"], abs=0.05)
    assert scores["kept"] == pytest.approx(scores["levels"], abs=0.1)


def test_a_set_that_uses_its_range_needs_no_key_though_one_side_is_dark():
    write_pair(16)
    write("hazy/a.tif", in_bits(HAZY, 12))
    item = PairedHazeDataset(ROOTS | {"phase": "val"})[0]
    np.testing.assert_allclose(item["lq"].permute(1, 2, 0), in_bits(HAZY, 12) / 65535, atol=1e-7)


def test_synthetic_haze_is_made_at_the_bit_depth():
    write_pair(12)
    settings = {"dataroot_gt": "clear", "phase": "val"}
    with pytest.raises(CasdyfError, match=ASKED):
        SyntheticHazeDataset(settings)
    item = SyntheticHazeDataset(settings | {"bit_depth": 12})[0]
    np.testing.assert_allclose(item["gt"].permute(1, 2, 0), CLEAR / 255, atol=1 / 4095)


@pytest.mark.slow
def test_keys_that_change_no_sample_may_be_added_on_resuming():
    write_pair(16)
    start(*overrides("train", "val"))
    resume(*overrides("train", "val", bit_depth=16, check_swapped="false"), "train:total_iter=10")
    assert step_of("latest") == 10


def test_a_set_may_be_only_dark():
    write_pair(12)
    assert PairedHazeDataset(ROOTS | {"phase": "val", "bit_depth": 16})[0]["gt"].max() == torch.tensor(4095.0) / 65535


def test_hot_pixels_and_no_data_do_not_hide_twelve_bits():
    hazy, clear = in_bits(HAZY, 12), in_bits(CLEAR, 12)
    hazy[5, 5] = 65535
    clear[:10] = 65535
    write("hazy/a.tif", hazy)
    write("clear/a.tif", clear, extratags=[(42113, "s", 0, "65535", True)])
    with pytest.raises(CasdyfError, match=ASKED):
        PairedHazeDataset(ROOTS)
    assert PairedHazeDataset(ROOTS | {"phase": "val", "bit_depth": 12})[0]["gt"][:, :10].min() == 1


def test_a_wrong_or_idle_bit_depth_is_refused():
    write_pair(12)
    with pytest.raises(CasdyfError, match=r"hazy/a\.tif has values up to \d+, but the set's bit_depth of 10 ends at"):
        PairedHazeDataset(ROOTS | {"bit_depth": 10})[0]
    with pytest.raises(CasdyfError, match=r"bit_depth: Input should be 8, .* or 16, not 32"):
        PairedHazeDataset(ROOTS | {"bit_depth": 32})
    save("plain/a.png", HAZY)
    with pytest.raises(CasdyfError, match="is for 16-bit files, and a sample of plain has none"):
        PairedHazeDataset({"dataroot_lq": "plain", "bit_depth": 12})


def test_eight_bit_files_and_transmission_maps_keep_their_own_range():
    write("hazy/a.tif", in_bits(HAZY, 12))
    save("clear/a.png", CLEAR)
    save("trans/a.png", np.full(CLEAR.shape[:2], 39321, np.uint16))
    item = PairedHazeDataset(ROOTS | {"dataroot_t": "trans", "phase": "val", "bit_depth": 12})[0]
    assert_identical(item["gt"], torch.from_numpy(CLEAR).permute(2, 0, 1) / 255)
    np.testing.assert_allclose(item["t"], 0.6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("marked_as", ["unspecified", "unassalpha"])
def test_training_and_scores_say_that_they_use_three_bands(marked_as):
    for path, pixels in (("hazy/a.tif", HAZY), ("clear/a.tif", CLEAR)):
        write(path, np.dstack([pixels, scene(1, 48, 64)[..., 0]]), extrasamples=[marked_as])
    note = "hazy/a.tif has a further band or alpha. Training and scores use only three bands"
    checked = check()
    assert checked.exit_code == 0
    assert note in checked.stdout
    output, scores = compare("levels")
    assert note in output
    assert note in Path("out/report.html").read_text()
    assert scores["input"] == pytest.approx(PSNR, abs=0.01)
    start(*overrides("train", "val"))
    assert note in next(Path("experiments/casdyf_its").glob("*.log")).read_text()
