"""Methods of one's own, as docs/training-step.md has them, and the guarantees that they keep."""

import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from jobs import PAUSE, Job, run_to_the_end
from support import QUICK, RUN, assert_identical, load, tiny_checkpoint, train, write_its
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_runs import EDSR, OFTEN, QUIET, RESUME, resume, saved, start
from torch.nn import functional as F

from casdyf_basicsr.models import DehazeModel
from casdyf_basicsr.utils.errors import CasdyfError

PAGE = (Path(__file__).parents[2] / "docs/training-step.md").read_text(encoding="utf-8")
SHORT = [*QUICK, *OFTEN, *QUIET, "val=~", "train:total_iter=5"]
PHOTOS = "{type: SyntheticHazeDataset, dataroot_gt: datasets/ITS/clear, gt_size: %d, batch_size_per_gpu: %d}"
UNPAIRED = "datasets:train_real={type: PairedHazeDataset, dataroot_lq: datasets/SOTS/indoor/hazy, gt_size: 8}"
NAN_IN_STEP_2 = """
import os
from basicsr.utils.registry import MODEL_REGISTRY
from distil import DistilModel

@MODEL_REGISTRY.register()
class Spoilt(DistilModel):
    def compute_losses(self, batch):
        self.net_g(batch["gt"])
        losses = super().compute_losses(batch)
        if self.current_iter == 2 and os.environ.get("RANK", "1") == "1":
            losses["l_pix"] = losses["l_pix"] * float("nan")
        return losses
"""


@pytest.fixture(autouse=True)
def _the_pages_files(_isolated):
    write_its()
    shutil.copytree("datasets/ITS/clear", "datasets/photos")
    for name, code in re.findall(r"`(\w+\.py)` [^`]*```python\n(.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(code)
    for text in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL):
        Path(f"{yaml.safe_load(text).get('name', 'optimiser')}.yml").write_text(text)
    Path("pause.py").write_text(PAUSE.format(file="4.state"))


def killed_and_resumed(ranks, *overrides, imports=(), **settings):
    """Returns the files of the resumed run, which must be those of an unbroken one."""
    overrides = [*SHORT, "name=casdyf_its", *overrides, f"custom_imports:imports=[{', '.join(imports)}]"]
    run_to_the_end(ranks, *overrides, "name=unbroken", **settings)
    with Job(ranks, *overrides, f"custom_imports:imports=[{', '.join([*imports, 'pause'])}]", **settings) as job:
        job.wait_for("Paused.")
    run_to_the_end(ranks, *overrides, **settings)
    assert_identical(saved(), saved(RUN.with_name("unbroken")))
    return saved()


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", ["keep_clear", "distil", "mixed"])
def test_the_pages_examples_resume_exactly(name, ranks):
    teacher = tiny_checkpoint("teacher.pth", num_rmb=0, branching="split")
    imports, extra = ([], ["datasets:train_photos:gt_size=24"]) if name == "mixed" else ([name], [])
    files = killed_and_resumed(ranks, *extra, imports=imports, opt=f"{name}.yml")
    state, passes = (
        files["5.state"],
        files["net_g_5.pth"]["params"]["encoders.0.global_fusion.norm.num_batches_tracked"],
    )
    assert passes == (5 if name == "distil" else 10)
    if name == "distil":
        assert_identical(files["net_teacher_5.pth"]["params"], load(teacher)["params"])
        assert state["buffers"]["mean_gap"] > 0
    if name == "mixed":
        assert (state["position"], state["position_photos"]) == (10 * ranks, 20 * ranks)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("kind", ["SGD, momentum: 0.9", "RMSprop", "SOAP, precondition_frequency: 2", "Muon"])
def test_other_optimisers_resume_exactly(kind, ranks):
    files = killed_and_resumed(ranks, EDSR, f"train:optim_g={{type: {kind}}}", "train:clip_grad_norm=~")
    assert not torch.equal(*(files[f"net_g_{step}.pth"]["params"]["conv_first.weight"] for step in (4, 5)))


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "kind"), [(1, "SOAP"), (2, "Adam")])
def test_a_step_that_is_not_finite_changes_nothing_and_resumes_exactly(ranks, kind):
    tiny_checkpoint("teacher.pth", num_rmb=0, branching="split")
    Path("spoilt.py").write_text(NAN_IN_STEP_2)
    settings = "model_type=Spoilt", "logger:save_checkpoint_freq=1", f"train:optim_g:type={kind}"
    files = killed_and_resumed(ranks, *settings, imports=["spoilt"], opt="distil.yml")
    assert files["5.state"]["update"]["skipped"] == 1
    for key in ("params", "params_ema"):
        assert_identical(files["net_g_2.pth"][key], files["net_g_1.pth"][key])
    first, second = ([files[f"{n}.state"]["update"].get(key) for key in ("optimizer", "groups")] for n in (1, 2))
    assert_identical([second, files["2.state"]["buffers"]], [first, files["1.state"]["buffers"]])


def keep_clear(model, batch):
    losses = DehazeModel.compute_losses(model, batch)
    return losses | {"l_still": F.l1_loss(model.net_g(batch["gt"])[-1], batch["gt"])}


def first_gradient(*overrides):
    start("train:total_iter=1", "train:clip_grad_norm=~", "val=~", *overrides)
    moments = load(RUN / "training_states/1.state")["update"]["optimizer"].values()
    return torch.cat([x["exp_avg"].flatten() for x in moments])


@pytest.mark.filterwarnings("error:Using a target size")
def test_a_second_pass_has_its_curve_and_the_same_gradient_however_it_is_computed(own):
    model = own(compute_losses=keep_clear)
    exact = first_gradient(model, "logger:use_tb_logger=true")
    assert EventAccumulator("tb_logger/casdyf_its").Reload().Scalars("losses/l_still")[0].value > 0
    assert (first_gradient() - exact).norm() > 0.1 * exact.norm()
    for setting, error in (("micro_batches=2", 1e-5), ("recompute=true", 1e-6), ("precision=bf16", 0.1)):
        assert (first_gradient(model, f"train:{setting}") - exact).norm() < error * exact.norm()


@pytest.mark.parametrize("crop", [16, 24])
def test_every_image_of_every_stream_counts_the_same(own, crop):
    def apart(model, batch):
        streams = batch["train"], batch["train_2"]
        return {"l": sum(F.l1_loss(model.net_g(x["lq"])[-1], x["gt"]) * len(x["lq"]) / 6 for x in streams)}

    mixed = "train:pixel_opt={type: L1Loss}", f"datasets:train_2={PHOTOS % (crop, 4)}"
    expected = first_gradient(*mixed, own(compute_losses=apart), "datasets:train_2:join=false")
    for parts in (1, 2):
        torch.testing.assert_close(first_gradient(*mixed, f"train:micro_batches={parts}"), expected)


def test_the_ema_is_a_teacher_that_takes_any_size(own):
    def taught(model, batch):
        label = model.net_g_ema(batch["lq"][..., :13])
        return {"l": F.l1_loss(model.net_g(batch["lq"])[-1][..., :13], label + 0.1)}

    start(own(compute_losses=taught), "train:total_iter=2")
    assert not torch.equal(*(saved()["net_g_2.pth"][key]["conv_last.bias"] for key in ("params", "params_ema")))


def test_an_unpaired_stream_needs_a_subclass_and_is_part_of_the_experiment(own):
    with pytest.raises(CasdyfError, match=r"datasets\.train_real joins no batch"):
        start(UNPAIRED)
    seen = []
    model = own(compute_losses=lambda self, batch: seen.append(batch) or keep_clear(self, batch))
    start(UNPAIRED, model, "train:total_iter=1")
    assert (seen[0]["lq"].shape, seen[0]["train_real"]["lq"].shape) == ((2, 3, 16, 16), (8, 3, 8, 8))
    assert "gt" not in seen[0]["train_real"] and len(seen[0]["train_real"]["lq_path"]) == 8
    for change, message in ((":batch_size_per_gpu=2", "processes was 8"), ("=~", "and is now not set")):
        with pytest.raises(CasdyfError, match=rf"datasets\.train_real.*{message}"):
            resume(UNPAIRED, model, f"datasets:train_real{change}")


def test_a_second_network_learns_by_its_own_optimiser_and_keys_of_ones_own_are_checked(own):
    class Settings(DehazeModel.Settings):
        weight: float = 1

    def refined(model, batch):
        return {"l": model.settings.weight * F.l1_loss(model.net_tail(model.net_g(batch["lq"])[-1]), batch["gt"])}

    tail = [own(compute_losses=refined, Settings=Settings), EDSR.replace("_g=", "_tail="), "train:pixel_opt=~", "val=~"]
    start(*tail, "train:optim_tail={type: SGD, lr: 0.1}", "train:total_iter=4")
    for name in ("g", "tail"):
        assert not torch.equal(*(saved()[f"net_{name}_{step}.pth"]["params"]["conv_first.bias"] for step in (2, 4)))
    with pytest.raises(CasdyfError, match=r"(?s)train\.weight was 1\.0, and is now 2.*note was not set"):
        resume(*tail, "train:optim_tail={type: SGD, lr: 0.1}", "train:weight=2", "note=1")
    for key, message in (("train:wieght=2", "did you mean 'weight'"), ("train:optim_tale={}", "mean 'optim_tail'")):
        with pytest.raises(CasdyfError, match=message):
            start(*tail, key)
    with pytest.raises(CasdyfError, match="unknown key 'network_tail'"):
        start(tail[1])


@pytest.mark.parametrize("losses", [lambda x: x, lambda x: {"l": x.expand(2)}, lambda x: {"l": x.detach()}])
def test_what_is_no_dict_of_losses_is_refused(own, losses):
    with pytest.raises(CasdyfError, match="compute_losses must return"):
        start(own(compute_losses=lambda self, batch: losses(self.net_g(batch["lq"])[-1].mean())))


def test_the_pages_groups_freeze_parameters_and_set_their_rates(log):
    Path("groups.yml").write_text("_base_: [casdyf::train_casdyf_its.yml]\n" + Path("optimiser.yml").read_text())
    train("val=~", "logger:save_checkpoint_freq=2", "train:total_iter=3", opt="groups.yml")
    before, after = (saved()[f"net_g_{step}.pth"]["params"] for step in (2, 3))
    assert torch.equal(before["stem.weight"], after["stem.weight"])
    assert not torch.equal(before["heads.0.weight"], after["heads.0.weight"])
    assert "lr:(1.000e-03,3.000e-03,3.000e-03,)" in log.text

    state = f"path:resume_state={RUN}/training_states/2.state"
    train("val=~", state, "train:optim_g={param_groups: [{params: 'enc*', frozen: true}]}", "train:total_iter=3")
    assert "its state starts afresh" in log.text
    after = saved()["net_g_3.pth"]["params"]
    assert_identical(*({name: x for name, x in its.items() if name[:3] == "enc"} for its in (before, after)))


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{type: Soap}", "did you mean 'SOAP'"),
        ("{type: nowhere.Lion}", "cannot import nowhere.Lion"),
        ("{type: SGD, betas: [0.9, 0.99]}", "unknown key 'betas'"),
        ("{type: SOAP, precondition_frequncy: 2}", "did you mean 'precondition_frequency'"),
        ("{type: Muon, betas: [0.9, 0.99]}", "unknown key 'betas'"),
        ("{type: SGD, momentum: -1}", "Invalid momentum"),
        ("{type: pytorch_optimizer.Lion, eps: 0.1}", "Lion has no setting 'eps'"),
        ("{type: Rprop, param_groups: [{params: '*', weight_decay: 1}]}", "Rprop has no setting 'weight_decay'"),
        ("{type: Adam, fused: false}", "fused: it is always True"),
        ("{type: LBFGS}", "LBFGS can't train this network here"),
        ("{param_groups: [{params: 'encoder.*', lr: 1}]}", r"'encoder\.\*' matches no parameter.*conv_first"),
        ("{param_groups: [{params: '*', frozen: true}]}", "no parameter that is not frozen"),
    ],
)
def test_a_bad_optimiser_is_named_before_any_folder_is_made(section, message):
    with pytest.raises(CasdyfError, match=rf"train\.optim_g.*{message}"):
        start(f"train:optim_g={section}")
    assert not RUN.exists()


def test_an_import_path_names_an_optimiser():
    start("train:optim_g={type: pytorch_optimizer.Lion, lr: 1e-3}", "train:total_iter=2", flags=RESUME)
    assert saved()["2.state"]["update"]["groups"] == [{"step": 2}]
