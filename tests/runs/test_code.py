"""A run knows its code, and a checkpoint what its network computed."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from basicsr.archs.discriminator_arch import UNetDiscriminatorSN
from jobs import Job, run_to_the_end
from support import CASDYF, RUN, TRAIN_ITS, assert_identical, evaluate, load, shell, tiny_checkpoint, tiny_network
from tiny_runs import CHEAP, archives, contents, resume, start, step_of
from torch.nn import functional as F

import casdyf_basicsr
from casdyf_basicsr import load_network
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.utils.source_hash import source_hash
from casdyf_basicsr.weights import save_checkpoint, save_safetensors

BLOCK = """
from basicsr.utils.registry import ARCH_REGISTRY
from torch import nn

@ARCH_REGISTRY.register()
class Mine(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 1)

    def forward(self, x):
        import late
        return x + super().forward(x).tanh() * late.GAIN
"""
MINE = [*CHEAP, "val=~", "custom_imports:imports=mine", "network_g={type: Mine}"]


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def refusal(*overrides):
    with Job(1, *overrides) as job:
        assert job.end() == [1]
    return job.output


@pytest.mark.slow
def test_an_edit_is_refused_by_its_file_and_accepted_on_purpose(monkeypatch):
    Path("mine.py").write_text(BLOCK)
    Path("late.py").write_text("GAIN = 0.5")
    run_to_the_end(1, *MINE, "train:total_iter=2")
    with zipfile.ZipFile(RUN / "code_from_0.zip") as kept:
        assert (kept.read("mine.py").decode(), kept.read("late.py")) == (BLOCK, b"GAIN = 0.5")

    edit("mine.py", "        import late", '        """Why."""\n\n        import  late  # how')
    run_to_the_end(1, *MINE, "train:total_iter=4")
    edit("late.py", "0.5", "0.25")
    assert "late.py was" in refusal(*MINE)
    edit("late.py", "0.25", "0.5")
    edit("mine.py", "tanh", "sigmoid")
    state = f"path:resume_state={RUN}/training_states/4.state"
    assert "mine.py was" in (message := refusal(*MINE)) and "4.state" in message

    shell(*CASDYF, "train", "-opt", TRAIN_ITS, "--force_yml", *MINE, state, "train:total_iter=6")
    run_to_the_end(1, *MINE)
    assert step_of("latest") == 8


def copy_of_our_package():
    """Return its folder, and the environment in which a command runs it."""
    folder = Path("clone/casdyf_basicsr").absolute()
    shutil.copytree(Path(casdyf_basicsr.__file__).parent, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    return folder, {"PYTHONPATH": str(folder.parent)}


@pytest.mark.slow
def test_an_edit_of_our_training_code_counts_and_other_edits_and_an_upgrade_do_not():
    clone, env = copy_of_our_package()
    command = [*CASDYF, "train", "-opt", TRAIN_ITS, "--auto_resume", "--force_yml", *CHEAP, "val=~"]
    start("val=~", "train:total_iter=2")
    for unused in (clone / "images/heic.py", clone / "archs/rivals/gunet.py"):
        unused.write_text(unused.read_text() + "ADDED = 1\n")
    edit(clone / "data/pairing.py", "lies inside the other", "lies within the other")
    edit(clone / "losses/frequency_loss.py", "error.abs()", "error.square()")
    edit(clone / "models/schedule.py", "math.pi", "3.14")
    edited = re.findall(r"The code of \S*casdyf_basicsr/(\S+) was", shell(*command, env=env, succeeds=False))
    assert sorted(edited) == ["losses/frequency_loss.py", "models/schedule.py"]

    edit(clone / "utils/version.py", casdyf_basicsr.__version__, "99.0")
    assert "these differ: losses/frequency_loss.py, models/schedule.py." in shell(*command, env=env)
    assert step_of("latest") == 8
    with zipfile.ZipFile(RUN / "code_from_2.zip") as kept:
        assert b"error.square()" in kept.read("casdyf_basicsr/losses/frequency_loss.py")


def test_a_run_keeps_the_code_of_the_network_that_its_pretrained_weights_name():
    start("network_g=~", f"path:pretrain_network_g={tiny_checkpoint()}", "val=~", "train:total_iter=1")
    with zipfile.ZipFile(RUN / "code_from_0.zip") as kept:
        assert {"casdyf_basicsr/archs/casdyf/cascade.py", "casdyf_basicsr/data/crops.py"} < set(kept.namelist())


@pytest.mark.slow
@pytest.mark.parametrize("statement", ["import late", "late = __import__('late')"])
def test_a_copy_of_the_project_is_judged_by_its_own_files(statement, monkeypatch):
    Path("mine.py").write_text(BLOCK.replace("import late", statement))
    Path("late.py").write_text("GAIN = 0.5")
    run_to_the_end(1, *MINE, "train:total_iter=2")
    original = Path.cwd()
    monkeypatch.chdir(shutil.copytree(original, original.with_name(f"{original.name}_copy")))
    edit("late.py", "0.5", "0.5001")  # too little for the checkpoint's probe
    assert "late.py was" in refusal(*MINE)
    edit("late.py", "0.5001", "0.5")
    edit(original / "late.py", "0.5", "0.25")
    run_to_the_end(1, *MINE)
    assert step_of("latest") == 8


@pytest.mark.slow
def test_a_renamed_module_is_compared_with_its_old_self():
    Path("mine.py").write_text(BLOCK)
    Path("late.py").write_text("GAIN = 0.5")
    run_to_the_end(1, *MINE, "train:total_iter=2")
    Path("mine.py").rename("renamed.py")
    edit("renamed.py", "late.GAIN", "late.GAIN * (1 + self.training)")
    assert "renamed.py was" in refusal(*MINE, "custom_imports:imports=renamed")
    Path("renamed.py").write_text(BLOCK)
    run_to_the_end(1, *MINE, "custom_imports:imports=renamed")
    assert step_of("latest") == 8


def test_a_message_may_be_reworded():
    template = "if x: raise Fault(f'{0} {{x}}{0}' '.', code=1)\nlogger.info('{0}')\nassert y, '{0}'"
    assert source_hash(template.format("Bad").encode()) == source_hash(template.format("").encode())
    sources = ["raise A('x')", "raise B('x')", "raise A(f'{x}')", "print(d['a'])", "print(d['b'])", "f('a')", "f('b')"]
    sources += ["print(load('a'))", "print(load('b'))"]
    assert len({source_hash(source.encode()) for source in sources}) == len(sources)


def test_only_comments_and_formatting_leave_the_hash_alone():
    assert source_hash(b"def f(x):\n  'Doc.'\n  return (x+1)  # why\n") == source_hash(b"def f(x): return x + 1")
    sources = ["x = 1", "x = 1.0", "x = '1'", "x = True", "x = ''", "x = None", "x = [1]", "x = 1,", "x = f'{1}'"]
    sources += ["x = {**a, b: c}", "x = {b: a, **c}", "if a:\n b\n c", "if a:\n b\nc", "x = ("]
    assert len({source_hash(source.encode()) for source in sources}) == len(sources)


@pytest.mark.parametrize("file", ["tiny.pth", "tiny.safetensors"])
def test_a_checkpoint_is_refused_by_code_that_computes_something_else(file, monkeypatch, log):
    (save_checkpoint if file.endswith("pth") else save_safetensors)(Path(file), tiny_network(), None)
    load_network(file)
    monkeypatch.setattr(F, "leaky_relu", lambda x, *_: F.silu(x))
    with pytest.raises(CasdyfError, match=rf"{file} was saved with code that computed something else"):
        load_network(file)
    evaluate(f"path:pretrain_network_g={file}", "path:strict_load_g=false")
    assert "computed something else" in log.text
    monkeypatch.setenv("CASDYF_ACCEPT_CHANGED_CODE", "1")
    load_network(file)


def test_weights_that_a_script_has_changed_still_open():
    content = load(tiny_checkpoint())
    content["params"]["heads.0.bias"] += 0.5
    torch.save(content, "averaged.pth")
    assert_identical(load_network("averaged.pth").state_dict(), content["params"])


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_another_processors_rounding_is_no_change(capability):
    env = {"ATEN_CPU_CAPABILITY": capability, "ONEDNN_MAX_CPU_ISA": "AVX2", "OMP_NUM_THREADS": "3"}
    shell(sys.executable, "-c", f"import casdyf_basicsr as c; c.load_network('{tiny_checkpoint()}')", env=env)


def test_saving_moves_no_generator_and_no_statistics():
    for network in (tiny_network().train(), UNetDiscriminatorSN(3, 2)):
        before = torch.get_rng_state(), {name: x.clone() for name, x in network.state_dict().items()}
        save_checkpoint(Path("saved.pth"), network, {"type": "Any"})
        assert_identical((torch.get_rng_state(), network.state_dict()), before)
        assert all(module.training for module in network.modules())


def test_a_forgotten_auto_resume_stops_with_both_choices():
    start("train:total_iter=2")
    start("train:total_iter=2", "name=other")
    before = contents(RUN)
    for overrides in ([], ["path:resume_state=experiments/other/training_states/2.state"]):
        with pytest.raises(CasdyfError, match=r"saved at step 2.*--auto_resume.*name=OTHER, or --start_over"):
            start(*overrides, flags=[])
    assert contents(RUN) == before and not archives()
    resume()
    assert step_of("latest") == 8


def test_another_projects_file_is_told_all_that_is_missing_before_a_run_is_moved_aside():
    start("train:total_iter=2")
    theirs = {
        "model_type=ImageCleanModel": "ImageCleanModel",
        "network_g={type: VQWeightDehazeNet}": "VQWeightDehazeNet",
        "network_d={type: TheirDiscriminator}": "TheirDiscriminator",
        "datasets:train:type=Dataset_PairedImage": "Dataset_PairedImage",
        "train:pixel_opt={type: TheirLoss}": "TheirLoss",
        "val:metrics={q: {type: their_metric}}": "their_metric",
    }
    with pytest.raises(CasdyfError) as error:
        start(*theirs, "datasets:val=~")
    assert all(f"unknown type '{name}'" in str(error.value) for name in theirs.values()), error.value
    assert not archives()
