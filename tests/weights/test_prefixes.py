"""Networks that were saved inside another module, as Lightning and `AveragedModel` save them."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from spandrel.architectures.NAFNet import NAFNet
from support import assert_identical, tiny_network
from torch import nn
from torch.optim.swa_utils import AveragedModel

from casdyf_basicsr import load_network
from casdyf_basicsr.archs import bare
from casdyf_basicsr.archs.casdyf.authors import to_authors
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.weights import build_network, open_network, save_checkpoint

SMALL_EDSR = {"type": "EDSR", "num_in_ch": 3, "num_out_ch": 3, "num_feat": 4, "num_block": 1, "upscale": 1}
# Each is a way to tell which network a file holds: by a contract, by spandrel, and by the user alone.
KINDS = {
    "recognised": (tiny_network, None),
    "recognised and named": (tiny_network, "CasDyFNet"),
    "spandrel's": (lambda: NAFNet(width=4, enc_blk_nums=[1], dec_blk_nums=[1]), None),
    "named": (lambda: build_network(SMALL_EDSR), SMALL_EDSR),
}
kinds = pytest.mark.parametrize(("build", "section"), KINDS.values(), ids=KINDS)


def save_as_lightning(**modules):
    state = nn.ModuleDict(modules).state_dict()
    torch.save({"epoch": 1, "pytorch-lightning_version": "2.5.0", "state_dict": state, "loops": {}}, "last.ckpt")
    return "last.ckpt"


def assert_holds(path, network, section=None):
    assert_identical(bare(load_network(path, network=section)).state_dict(), network.state_dict())


@kinds
def test_lightnings_checkpoint(build, section):
    network = build()
    assert_holds(save_as_lightning(net=network), network, section)


@kinds
def test_lightnings_checkpoint_with_the_weights_of_a_loss(build, section, log):
    network = build()
    assert_holds(save_as_lightning(generator=network, perceptual=nn.Conv2d(3, 8, 3)), network, section)
    assert "under 'generator'. Left out: 2 other tensors, perceptual.weight first" in log.text


@kinds
def test_an_averaged_model(build, section):
    averaged = AveragedModel(build())
    for _ in range(2):
        averaged.update_parameters(build())
    torch.save(averaged.state_dict(), "swa.pth")
    assert_holds("swa.pth", averaged.module, section)


@kinds
def test_a_network_and_its_ema_are_a_choice_for_the_user(build, section):
    network, ema = build(), AveragedModel(build())
    path = save_as_lightning(net=network, ema=ema)
    with pytest.raises(CasdyfError, match=r"last\.ckpt holds several networks.*one of \['net', 'ema\.module'\]"):
        open_network(path, section)
    for key, expected in {"net": network, "ema.module": ema.module, "ema": ema.module}.items():
        assert_identical(bare(open_network(path, section, key).network).state_dict(), expected.state_dict())
    with pytest.raises(CasdyfError, match="no weights under 'teacher'"):
        open_network(path, section, "teacher")


@given(st.lists(st.sampled_from(["net", "model", "module", "_orig_mod", "0", "body", "conv_first"]), max_size=8))
def test_any_shared_prefix_is_dropped(wrappers):
    torch.manual_seed(0)
    network = build_network(SMALL_EDSR)
    torch.save({".".join([*wrappers, name]): x for name, x in network.state_dict().items()}, "wrapped.pth")
    assert_holds("wrapped.pth", network, SMALL_EDSR)


def test_the_authors_layout_under_a_prefix():
    network = tiny_network()
    torch.save({f"model.{name}": x for name, x in to_authors(network.state_dict()).items()}, "theirs.pth")
    assert_holds("theirs.pth", network)


def test_a_first_stage_is_not_taken_for_the_whole_network():
    stages = nn.Sequential(tiny_network(), nn.Conv2d(3, 3, 1))
    torch.save(stages.state_dict(), "bare.pth")
    with pytest.raises(CasdyfError, match="does not say which network it holds"):
        load_network("bare.pth")
    assert_holds("bare.pth", stages[0], "CasDyFNet")
    save_checkpoint(Path("ours.pth"), stages, {"type": "TwoStages"})
    with pytest.raises(CasdyfError, match="does not fit CasDyFNet"):
        load_network("ours.pth", network={"type": "CasDyFNet", "width": 8, "num_rmb": 1})


def test_under_a_prefix_every_tensor_must_still_fit_unless_that_is_turned_off():
    path = save_as_lightning(net=build_network(SMALL_EDSR))
    deeper = SMALL_EDSR | {"num_block": 2}
    with pytest.raises(CasdyfError, match="4 tensors are missing"):
        open_network(path, deeper)
    assert [name[:6] for name in open_network(path, deeper, strict=False).unloaded] == ["body.1"] * 4
