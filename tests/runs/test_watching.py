"""What a run shows on the console, in its log file and in TensorBoard."""

import io
import re
from pathlib import Path

import numpy as np
from PIL import Image
from support import RUN, evaluate
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_runs import start

SECOND_SET = (
    "datasets:val_2={type: PairedHazeDataset, name: second, "
    "dataroot_lq: datasets/SOTS/indoor/hazy, dataroot_gt: datasets/SOTS/indoor/gt}"
)


def log_of(folder):
    (file,) = Path(folder).glob("*.log")
    return file.read_text()


def test_the_console_is_brief_and_the_file_has_everything(capsys):
    start(SECOND_SET)
    console, file = "".join(capsys.readouterr()), log_of(RUN)
    opening = console[: console.index("iter:       1")]
    assert len(opening.splitlines()) < 20
    for fact in ("Training on 10 images, 2 a step", "Network: EDSR", "Loss: l_pix", str(next(RUN.glob("*.log")))):
        assert fact in opening
    assert all(line in file for line in console.splitlines())
    assert "Version Information" in file
    assert "save_checkpoint_freq: 2" in file
    assert "Multiple validation datasets" not in file
    assert re.findall(r"eta: ([^,]*)", file)[-1] == "0:00:00"


def test_each_run_in_a_process_has_its_own_log(capsys):
    start("name=first")
    first = log_of("experiments/first")
    start()
    evaluate("network_g=~")
    assert log_of("experiments/first") == first
    assert log_of(RUN).count("End of training") == 1
    assert "Testing SOTS-indoor" in log_of("results/casdyf_its")
    assert "Testing" not in log_of(RUN)
    assert "".join(capsys.readouterr()).count("End of training") == 2


def test_a_fine_tune_says_what_it_loaded(log):
    start("name=first")
    weights = "experiments/first/models/net_g_8.pth"
    start(f"path:pretrain_network_g={weights}")
    assert f"Loaded 10 of 10 tensors from {weights}, under params_ema." in log.text
    start(f"path:pretrain_network_g={weights}", "path:strict_load_g=false", "network_g:num_block=2")
    assert "Loaded 10 of 14 tensors" in log.text
    assert "left these tensors as they were: body.1.conv1.bias" in log.text


def test_validation_pictures_reach_tensorboard():
    start("logger:use_tb_logger=true")
    shown = EventAccumulator("tb_logger/casdyf_its").Reload().Images("SOTS-indoor/1")
    assert [picture.step for picture in shown] == [4, 8]
    picture = np.array(Image.open(io.BytesIO(shown[0].encoded_image_string)))
    hazy = np.array(Image.open("datasets/SOTS/indoor/hazy/1400_1.png"))
    assert np.array_equal(picture[:, : hazy.shape[1]], hazy)
