"""The options are checked once, and an edit that code makes to BasicSR's dict still has its effect."""

import pickle
from typing import Annotated

import pytest
from support import RUN, load, write_its
from tiny_runs import resume, start, step_of

from casdyf_basicsr.data import settings as data_settings
from casdyf_basicsr.models import DehazeModel, options
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.utils.marks import Mark


@pytest.fixture(autouse=True)
def _data(_isolated):
    write_its()


def test_a_new_run_checks_nothing_a_second_time(monkeypatch):
    monkeypatch.delattr(options, "check_known_keys")
    monkeypatch.delattr(data_settings, "check")
    start("train:total_iter=1")
    assert step_of("latest") == 1


@pytest.mark.parametrize("passed_on", [lambda opt: opt, dict], ids=["the same dict", "a copy"])
def test_a_subclass_may_edit_the_dict_before_it_passes_it_on(own, passed_on):
    def widening(self, opt):
        opt["network_g"]["num_feat"] = 6
        DehazeModel.__init__(self, passed_on(opt))
        assert pickle.loads(pickle.dumps(self.opt)) == self.opt

    start(own(__init__=widening), "train:total_iter=1")
    assert len(load(RUN / "models/net_g_1.pth")["params"]["conv_first.bias"]) == 6


def test_a_field_says_whether_it_may_change_on_resuming(own, log):
    class Settings(DehazeModel.Settings):
        free: Annotated[float, Mark.MAY_CHANGE] = 1
        fixed: float = 1

    model = own(Settings=Settings)
    start(model, "train:total_iter=2")
    with pytest.raises(CasdyfError, match=r"train\.fixed was 1"):
        resume(model, "train:fixed=2")
    resume(model, "train:free=2")
    assert "Changed at step 2: train.free was 1" in log.text
