"""What a release stored still opens, whole.

Each archive was written by the release or commit in its name, and is never made again. It holds four generated pairs
as folders and as LMDBs, the run of `released.yml` after two steps, and its export. Most of the network's channels are
zero, so that the files compress. `dehazed.png` is that release's result, and `continued.json` its curves for two more
steps.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import assert_identical, load, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from casdyf_basicsr import dehaze, load_network
from casdyf_basicsr.data import PairedHazeDataset
from casdyf_basicsr.utils.errors import CasdyfError

RUN = Path("experiments/released")


@pytest.fixture(autouse=True, params=["0.1.0", "e8b4ed8"])
def _unpacked(_isolated, request):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()


def resume(*overrides, opt="released.yml"):
    train("train:total_iter=4", *overrides, opt=opt, base=[], flags=["--auto_resume"])


@pytest.mark.parametrize("file", [RUN / "models/net_g_2.pth", "released.safetensors"])
def test_weights_open_and_give_the_same_picture(file):
    network = load_network(file)
    saved = load(RUN / "models/net_g_2.pth")
    # Its EMA did not count BatchNorm's batches. An export holds nothing to take the counts from.
    counts = {name: x for name, x in saved["params"].items() if name.endswith("num_batches_tracked")}
    assert_identical(network.state_dict(), saved["params_ema"] | (counts if Path(file).suffix == ".pth" else {}))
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


@pytest.mark.slow
def test_its_run_is_not_continued_as_another_experiment():
    shutil.copytree("hazy", "fewer", ignore=shutil.ignore_patterns("1_2*"))
    cases = {
        "train:pixel_opt={type: L1Loss}": "train.pixel_opt.type was MultiScaleFrequencyLoss, and is now L1Loss",
        "network_g:num_rmb=2": "network_g.num_rmb was 1, and is now 2",
        "manual_seed=1": "manual_seed was 758412790, and is now 1",
        "datasets:train:batch_size_per_gpu=2": "processes was 3, and is now 2",
        "datasets:val:dataroot_lq=fewer": "datasets.val was 4 images (clear and hazy), and is now 3 images",
    }
    with pytest.raises(CasdyfError, match="holds another experiment") as error:
        resume(*cases)
    assert all(message in str(error.value) for message in cases.values()), error.value


@pytest.mark.slow
def test_its_run_resumes_with_other_means_and_the_images_elsewhere():
    shutil.copytree("hazy.lmdb", "copied.lmdb")
    Path("hazy").rename("moved")
    moves = "datasets:train:dataroot_lq=copied.lmdb", "datasets:val:dataroot_lq=moved"
    resume(*moves, "train:total_iter=3", "train:optim_g:lr=1e-3", "logger:use_tb_logger=false")
    assert load(RUN / "models/net_g_latest.pth")["iter"] == 3
    assert [path.name for path in RUN.glob("models/*best*")] == ["net_g_best.pth"]
