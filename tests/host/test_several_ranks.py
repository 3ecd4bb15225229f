"""One torchrun of two ranks, which makes several runs and ends with an error on one rank."""

import os
from pathlib import Path

import pytest
import torch
from support import TINY, TORCHRUN, TRAIN_ITS, load, shell, train, write_its

pytestmark = pytest.mark.slow
ONE_STEP = [*TINY, "train:total_iter=1", "train:ema_decay=0.5", "logger:use_tb_logger=false"]
SR_MODEL = [
    *("model_type=SRModel", "train:total_iter=3", "train:pixel_opt={type: L1Loss}", "val=~"),
    "train:scheduler={type: MultiStepLR, milestones: [9]}",
]
RUNS = {
    "start": ["train:optim_g:lr=1e-30"],
    "two_of_2": [],
    "two_of_1": ["datasets:train:batch_size_per_gpu=1"],
    "unshared": ["train:sync_batch_norm=false"],
    "recomputed": ["train:recompute=true"],
    "sr_model": SR_MODEL,
}
SCRIPT = f"""
import os, torch
from casdyf_basicsr.host.entry_points import run_pipeline
for name, overrides in {RUNS}.items():
    arguments = ["--launcher", "pytorch", "--force_yml", *{ONE_STEP}, f"name={{name}}", *overrides]
    run_pipeline(["-opt", {TRAIN_ITS!r}, *arguments], is_train=True)
torch.distributed.all_reduce(torch.zeros(1))
if os.environ["RANK"] == "1":
    torch.distributed.destroy_process_group = lambda: print("rank 1 waits for the others")
    raise RuntimeError("on one rank alone")
"""


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_its()
        Path("runs.py").write_text(SCRIPT)
        output = shell(*TORCHRUN, "runs.py", succeeds=False)
    assert "on one rank alone" in output, output[-4000:]
    return folder, output


def weights(name):
    return load(f"experiments/{name}/models/net_g_latest.pth")["params"]


def first_step(name):
    """The clipped gradient, as Adam keeps it; the change of the weights; and the running statistics."""
    moments = load(f"experiments/{name}/training_states/1.state")["update"]["optimizer"].values()
    before, after = weights("start"), weights(name)
    statistics = [key for key in after if "running_" in key]
    changes = [after[key] - before[key] for key in after if key.endswith(("weight", "bias"))]
    parts = ([moment["exp_avg"] for moment in moments], changes, [after[key] for key in statistics])
    return [torch.cat([tensor.flatten() for tensor in part]).double() for part in parts]


def errors(name, reference):
    return [float((x - y).norm() / y.norm()) for x, y in zip(first_step(name), first_step(reference), strict=True)]


@pytest.mark.parametrize(("batch", "divided"), [(4, ["two_of_2", "recomputed"]), (2, ["two_of_1"])])
def test_the_first_update_of_two_ranks_is_that_of_one_process(launched, batch, divided):
    os.chdir(launched[0])
    train(f"name=one_of_{batch}", f"datasets:train:batch_size_per_gpu={batch}", base=ONE_STEP)
    for name in divided:
        gradient, update, statistics = errors(name, f"one_of_{batch}")
        print(name, gradient, update, statistics)
        assert gradient < 1e-3 and update < 1e-2 and statistics < 1e-6


def test_unshared_statistics_give_another_update(launched):
    os.chdir(launched[0])
    print(errors("unshared", "two_of_2"))
    assert errors("unshared", "two_of_2")[1] > 0.3


def test_sr_model_trains_on_two_ranks_though_l1_leaves_two_outputs_unused(launched):
    os.chdir(launched[0])
    assert not torch.equal(weights("sr_model")["stem.weight"], weights("start")["stem.weight"])


def test_a_failed_rank_makes_no_collective_call_on_its_way_out(launched):
    assert "rank 1 waits" not in launched[1]
