"""What a release stored still opens, whole.

0.1.0.tar.xz was written by that release, and is never made again. It holds four generated pairs as folders and as
LMDBs, the run of `released.yml` after two steps, and its export. Most of the network's channels are zero, so that the
files compress. `dehazed.png` is that release's result, and `continued.json` its curves for two more steps.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import assert_identical, load, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from casdyf_basicsr import dehaze, load_network
from casdyf_basicsr.data import PairedHazeDataset

RUN = Path("experiments/released")


@pytest.fixture(autouse=True)
def _unpacked(_isolated):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()


def resume(*overrides, opt="released.yml"):
    train("train:total_iter=4", *overrides, opt=opt, base=[], flags=["--auto_resume"])


@pytest.mark.parametrize("file", [RUN / "models/net_g_2.pth", "released.safetensors"])
def test_weights_open_and_give_the_same_picture(file):
    network = load_network(file)
    assert_identical(network.state_dict(), load(RUN / "models/net_g_2.pth")["params_ema"])
    result = dehaze(network, np.array(Image.open("hazy/1_1_0.9.png")))
    assert np.abs(result.astype(int) - np.array(Image.open("dehazed.png"))).max() <= 1


def test_lmdbs_hold_the_folders_pairs():
    folders = PairedHazeDataset({"dataroot_lq": "hazy", "dataroot_gt": "clear"})
    packed = PairedHazeDataset(
        {"dataroot_lq": "hazy.lmdb", "dataroot_gt": "clear.lmdb", "io_backend": {"type": "lmdb"}}
    )
    assert len(packed) == 4
    for side in ("lq", "gt"):
        assert_identical([packed[at][side] for at in range(4)], [folders[at][side] for at in range(4)])


@pytest.mark.slow
def test_a_run_continues_as_that_release_continued_it():
    resume(opt=RUN / "released.yml")
    curves = EventAccumulator("tb_logger/released").Reload()
    for name, expected in json.loads(Path("continued.json").read_text()).items():
        assert {str(point.step): point.value for point in curves.Scalars(name)} == pytest.approx(expected, rel=1e-4)
    state = load(RUN / "training_states/4.state")
    assert state["position"] == 12
    assert {int(moments["step"]) for moments in state["update"]["optimizer"].values()} == {4}
