"""A run of a user's own network and model class, which 98997c4 trained with SOAP and an EMA, and stopped after 4 steps.

The network, in `released_network.py`, has spectral norm in both forms, BatchNorm and a buffer of its own. That
release's EMA followed only BatchNorm's statistics. `continued/` has its weights after 7 steps.
"""

import runpy
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
from basicsr.utils.registry import ARCH_REGISTRY, MODEL_REGISTRY
from safetensors.torch import load_file
from support import CASDYF, assert_identical, casdyf, load, shell

from casdyf_basicsr import load_network
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.weights import load_weights, open_network, read_checkpoint

RUN = Path("experiments/released")
CHECKPOINT = RUN / "models/net_g_4.pth"
RESUME = [*CASDYF, "train", "-opt", "released.yml", "--auto_resume", "--force_yml", "train:total_iter=7"]
LEFT_BEHIND = [
    "brightness",
    "first.weight_u",
    "first.weight_v",
    "norm.num_batches_tracked",
    "last.parametrizations.weight.0._u",
    "last.parametrizations.weight.0._v",
]


@pytest.fixture(autouse=True)
def _unpacked(_isolated, monkeypatch):
    with tarfile.open(Path(__file__).with_name("98997c4.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()
    for registry in (ARCH_REGISTRY, MODEL_REGISTRY):
        monkeypatch.setattr(registry, "_obj_map", dict(registry._obj_map))


def import_the_network():
    return runpy.run_path("released_network.py")["ReleasedNet"]


def edit_the_network():
    source = Path("released_network.py")
    source.write_text(source.read_text().replace("tanh", "sigmoid"))


def whole_ema():
    saved = load(CHECKPOINT)
    assert not any(torch.equal(saved["params_ema"][name], saved["params"][name]) for name in LEFT_BEHIND)
    return saved["params_ema"] | {name: saved["params"][name] for name in LEFT_BEHIND}


def test_its_ema_takes_the_buffers_that_it_lacked_from_params():
    import_the_network()
    assert_identical(load_network(CHECKPOINT).state_dict(), whole_ema())
    casdyf("export", CHECKPOINT, "again.safetensors")
    assert_identical(load_file("again.safetensors"), whole_ema())
    assert_identical(load_network("again.safetensors").state_dict(), whole_ema())


def test_so_does_the_ema_of_a_resumed_run():
    ema = import_the_network()()
    load_weights(ema, read_checkpoint(CHECKPOINT, "params_ema"))
    assert_identical(ema.state_dict(), whole_ema())


def test_its_other_weights_open_as_they_were_stored():
    import_the_network()
    assert_identical(open_network(CHECKPOINT, key="params").network.state_dict(), load(CHECKPOINT)["params"])
    assert_identical(load_network("released.safetensors").state_dict(), load_file("released.safetensors"))


@pytest.mark.parametrize("file", [CHECKPOINT, "released.safetensors"])
def test_its_weights_are_refused_by_code_that_computes_something_else(file):
    edit_the_network()
    import_the_network()
    with pytest.raises(CasdyfError, match="saved with code that computed something else"):
        load_network(file)


def test_its_weights_open_after_a_script_has_changed_their_values():
    import_the_network()
    content = load(CHECKPOINT)
    content["params_ema"]["last.bias"] += 0.5
    torch.save(content, "edited.pth")
    assert_identical(load_network("edited.pth").last.bias, content["params_ema"]["last.bias"])


def test_reordering_its_weights_gets_a_refusal_whose_advice_works():
    import_the_network()
    content = load(CHECKPOINT)
    content["params_ema"]["last.bias"] = content["params_ema"]["last.bias"].flip(0)
    torch.save(content, "swapped.pth")
    with pytest.raises(CasdyfError, match=r"only reordered.*delete the keys probe and probe_ema"):
        load_network("swapped.pth")
    del content["probe"], content["probe_ema"]
    torch.save(content, "swapped.pth")
    assert_identical(load_network("swapped.pth").last.bias, content["params_ema"]["last.bias"])


@pytest.mark.slow
def test_it_continues_as_that_release_continued_it():
    with zipfile.ZipFile(RUN / "code_from_0.zip") as kept:
        assert kept.read("released_network.py") == Path("released_network.py").read_bytes()
    shell(*RESUME)
    found, expected = load(RUN / "models/net_g_7.pth"), load("continued/net_g_7.pth")
    assert found["params_ema"]["brightness"] > 0.5  # which that release left at 0
    for name in LEFT_BEHIND:
        del found["params_ema"][name], expected["params_ema"][name]
    for key in ("params", "params_ema"):
        torch.testing.assert_close(found[key], expected[key], atol=2e-5, rtol=1e-4)
    assert load(RUN / "training_states/7.state")["buffers"]["images_seen"] == 21


@pytest.mark.slow
def test_it_is_not_continued_with_edited_code():
    edit_the_network()
    assert "released_network.py" in shell(*RESUME, succeeds=False)
    assert not (RUN / "models/net_g_7.pth").exists()
