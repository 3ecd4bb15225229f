"""`casdyf check` on sets that are not hazy, and on sets without clear images."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import casdyf, cut_off, hazed, save, scene

from casdyf_basicsr.tools.compare import figure
from casdyf_basicsr.utils.errors import CasdyfError

RAIN = {"type": "PairedHazeDataset", "dataroot_lq": "rain", "dataroot_gt": "dry"}
REMEDY = "If the set is not hazy, as with rain or snow, pass --no-check-swapped or give it check_swapped: false."


def write_rain():
    for number in range(3):
        dry = scene(number, 64, 64)
        streaks = np.random.default_rng(number).random((8, 64, 1)).repeat(8, 0) < 0.05
        save(f"dry/{number}.png", dry)
        save(f"rain/{number}.png", np.uint8((dry + 40.0 * streaks).clip(0, 255)))


def check_test_sets(sets, *flags):
    Path("a.yml").write_text(json.dumps({"name": "a", "datasets": sets, "path": {"pretrain_network_g": "a.pth"}}))
    return casdyf("check", "-opt", "a.yml", *flags)


def problems():
    return Path("results/check_a/problems.txt").read_text().splitlines()


def test_check_passes_rain_once_it_is_told():
    write_rain()
    assert check_test_sets({"test": RAIN | {"check_swapped": False}}).exit_code == 0
    assert check_test_sets({"test": RAIN}, "--no-check-swapped").exit_code == 0
    assert check_test_sets({"test": RAIN | {"check_swapped": False}, "test_2": RAIN}).exit_code == 1
    (problem,) = problems()
    assert problem.startswith("datasets.test_2: ")
    assert problem.endswith(REMEDY)


@pytest.mark.slow
def test_compare_is_told_in_the_same_way_and_still_checks_the_other_sets(monkeypatch):
    monkeypatch.setattr(figure, "DPI", 40)
    write_rain()
    rain = {"hazy": "rain", "clear": "dry"}

    def compare(sets, *flags):
        Path("a.yml").write_text(json.dumps({"sets": sets, "sources": {"levels": "levels"}, "metrics": ["psnr"]}))
        return casdyf("compare", "-opt", "a.yml", "--device", "cpu", "--no-costs", "--overwrite", *flags)

    assert compare({"A": rain | {"check_swapped": False}}).exit_code == 0
    with pytest.raises(CasdyfError, match=REMEDY):
        compare({"A": rain | {"check_swapped": False}, "B": rain})
    with pytest.raises(CasdyfError, match=REMEDY):
        compare({"A": rain | {"check_swapped": False}}, "--check-swapped")
    assert compare({"A": rain, "B": rain | {"check_swapped": True}}, "--no-check-swapped").exit_code == 0


@pytest.fixture
def check_adaptation():
    """Writes photos 1 to 3 for `train_real`, and held-out ones that have photo 2 under another name and size."""
    save("clear/9.png", scene(9))
    for number in (1, 2, 3):
        save(f"real/{number}.png", hazed(scene(number, 48, 64)))
    for name, number in (("x", 2), ("1", 4)):
        save(f"held/{name}.png", hazed(scene(number, 96, 128)))
        save(f"held_clear/{name}.png", scene(number, 96, 128))
    sets = {
        "train": {"type": "SyntheticHazeDataset", "dataroot_gt": "clear", "gt_size": 16},
        "train_real": {"type": "PairedHazeDataset", "dataroot_lq": "real", "gt_size": 16},
        "val": {"type": "PairedHazeDataset", "name": "held", "dataroot_lq": "held"},
    }
    options = {"name": "a", "model_type": "MeanTeacherModel", "datasets": sets, "train": {"total_iter": 1}}
    Path("a.yml").write_text(json.dumps(options | {"network_g": {"type": "CasDyFNet"}}))
    return lambda *overrides: casdyf("check", "-opt", "a.yml", *overrides)


@pytest.mark.parametrize(
    "overrides",
    [(), ("datasets:val:dataroot_gt=held_clear",), ("test_sets=[held]", "datasets:train_real:keep_test_scenes=true")],
    ids=["validation photos", "validation pairs", "test photos that are kept"],
)
def test_held_out_photos_that_are_trained_on_are_a_problem(overrides, check_adaptation):
    assert check_adaptation(*overrides).exit_code == 1
    assert problems() == ["A scene of datasets.val is also in the training data, as real/2.png."]


def test_test_photos_that_training_leaves_out_are_reported(check_adaptation):
    done = check_adaptation("test_sets=[held]")
    assert done.exit_code == 0
    assert "Training leaves out the 1 scenes that it shares with train_real." in done.stdout
    assert "as real/2.png" in done.stdout


def test_a_damaged_photo_does_not_end_the_report(check_adaptation):
    cut_off("real/3.png")
    assert check_adaptation().exit_code == 1
    assert "real/3.png" in problems()[0]
