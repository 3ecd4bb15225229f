"""BasicSR's own scripts refuse what `casdyf train` and `casdyf test` do. tests/effects tries those on every flag."""

import shutil
import sys
from pathlib import Path

import basicsr.test
import basicsr.train
import pytest
from basicsr.utils.registry import MODEL_REGISTRY
from support import RUN, TEST_ITS, TRAIN_ITS, casdyf, shell, write_its
from tiny_runs import CHEAP, contents, resume, start, step_of

from casdyf_basicsr.models import DehazeModel
from casdyf_basicsr.utils.errors import CasdyfError

TRAIN, TEST = basicsr.train, basicsr.test


@pytest.fixture
def script(monkeypatch):
    write_its()
    Path("stock.yml").write_text("{name: x, model_type: SRModel, num_gpu: 0, datasets: {}, path: {}, logger: {}}")
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", ["script.py", *arguments])
        (TRAIN.train_pipeline if module is TRAIN else TEST.test_pipeline)(".")

    return run


def test_auto_resume_with_start_over_is_refused_and_leaves_the_run(script):
    resume("train:total_iter=2")
    before = contents("experiments")
    with pytest.raises(CasdyfError, match="--auto_resume continues a run, and --start_over moves it aside"):
        script(TRAIN, "-opt", TRAIN_ITS, "--auto_resume", "--start_over", "--force_yml", *CHEAP)
    assert contents("experiments") == before


def test_start_over_is_refused_beside_a_state_of_the_run_itself(script):
    resume("train:total_iter=2")
    with pytest.raises(CasdyfError, match=r"--start_over moves a run aside, and path\.resume_state continues it"):
        start(f"path:resume_state={RUN}/training_states/2.state", flags=["--start_over"])


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (TRAIN, ["-opt", TEST_ITS, "-opt", TRAIN_ITS], "-opt is given more than once"),
        (TRAIN, ["-opt", TRAIN_ITS, "-opt", "stock.yml"], "-opt is given more than once"),
        (TRAIN, ["-opt", TRAIN_ITS, "--launcher", "slurm", "--launcher=none"], "--launcher is given more than once"),
        (TRAIN, ["-opt", TRAIN_ITS, "--local-rank", "1"], "set CUDA_VISIBLE_DEVICES"),
        (TEST, ["-opt", TRAIN_ITS, "-opt", TEST_ITS], "-opt is given more than once"),
        (TEST, ["-opt", TEST_ITS, "--auto_resume"], "are for training"),
        (TEST, ["-opt", TEST_ITS, "--start_over"], "are for training"),
    ],
)
def test_a_flag_that_would_be_dropped_is_refused(script, module, arguments, message):
    with pytest.raises(CasdyfError, match=message):
        script(module, *arguments, "--force_yml", *CHEAP)  # small, in case it is not refused


def test_two_stock_files_are_refused_by_our_command_and_left_to_a_stock_script(script, monkeypatch):
    twice = "-opt", "stock.yml", "-opt", "stock.yml"
    monkeypatch.setattr(sys, "argv", ["script.py", *twice])
    assert TRAIN.parse_options(".")[0]["name"] == "x"
    with pytest.raises(CasdyfError, match="-opt is given more than once"):
        casdyf("train", *twice)


def test_the_launchers_local_rank_a_doubled_switch_and_a_later_setting_are_taken(script, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    flags = "--local-rank=1", "--auto_resume", "--auto_resume"
    script(TRAIN, "-opt", TRAIN_ITS, *flags, "--force_yml", *CHEAP, "--force_yml", "train:total_iter=1")
    assert step_of("latest") == 1


@pytest.mark.parametrize("setting", ["auto_resume=true", "auto_resume=false", "rank=4"])
def test_a_key_that_basicsr_sets_is_refused_where_any_key_is_allowed(script, monkeypatch, setting):
    monkeypatch.setitem(MODEL_REGISTRY._obj_map, "Mine", type("Mine", (DehazeModel,), {}))
    with pytest.raises(CasdyfError, match=f"BasicSR sets {setting.partition('=')[0]} itself"):
        start("model_type=Mine", setting)
    assert not RUN.exists()


def test_both_spellings_of_an_option_count_as_one():
    with pytest.raises(CasdyfError, match="-w/--weights is given 2 times, and `casdyf dehaze` takes only one"):
        casdyf("dehaze", "photo.jpg", "-w", "a.pth", "--weights=b.pth")


@pytest.mark.slow
def test_a_checkouts_train_script_refuses_without_a_traceback():
    shutil.copytree(Path(basicsr.__file__).parent, "basicsr")
    output = shell(sys.executable, "basicsr/train.py", "-opt", TEST_ITS, "-opt", TRAIN_ITS, succeeds=False)
    assert "Error: -opt is given more than once" in output
    assert "Traceback" not in output
