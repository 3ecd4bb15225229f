"""The CUDA path, on fake tensors: no mixed devices, no lost channels-last layout, and no wait for the device."""

import copy
from unittest.mock import patch

import pytest
import torch
from fake_cuda import CUDA, fake_cuda
from torch import nn

from casdyf_basicsr import ops
from casdyf_basicsr.archs import CasDyFNet, Contract
from casdyf_basicsr.archs.casdyf.layers import Conv
from casdyf_basicsr.archs.casdyf.rmb import ResidualMultiscaleBlock
from casdyf_basicsr.archs.foreign import Adapted
from casdyf_basicsr.inference import Restorer, restorer
from casdyf_basicsr.losses import MultiScaleFrequencyLoss, Objective
from casdyf_basicsr.models.settings import TrainSettings
from casdyf_basicsr.models.train_step import TrainStep
from casdyf_basicsr.utils.errors import CasdyfError


@pytest.fixture
def watch(monkeypatch):
    monkeypatch.setenv(ops.FAST_GPU_VARIABLE, "0")  # kernels and graphs need a real GPU
    with fake_cuda() as watch:
        yield watch


def network_on_cuda():
    with CUDA:
        return CasDyFNet(width=8, num_rmb=1)


def make_step(network, **settings):
    return TrainStep(network, None, Objective(MultiScaleFrequencyLoss()), TrainSettings(total_iter=9, **settings))


def take(step):
    step.feed(torch.rand(3, 3, 16, 16), torch.rand(3, 3, 16, 16))
    step.run()


def runs_out_of_memory(*methods):
    return patch.multiple(Restorer, **dict.fromkeys(methods, _out_of_memory))


def _out_of_memory(*_):
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("failing", [(), ("_whole",), ("_whole", "_in_strips")], ids=["whole", "strips", "host"])
def test_inference(watch, failing, monkeypatch):
    monkeypatch.setattr(restorer, "_GPU_STRIP_VALUES", 32 * 32 * 40)
    for method in failing:
        monkeypatch.setattr(Restorer, method, _out_of_memory)
    restore = Restorer(network_on_cuda().eval())
    watch.waits = 0
    result = restore(torch.rand(1, 3, 61, 29))
    assert (result.shape, result.dtype, result.device.type) == ((1, 3, 61, 29), torch.float32, "cpu")
    assert watch.lost_layout == []
    assert {device for device, _, _ in watch.convolutions} == {CUDA}
    # The four convolutions of each shrunken image stay in float32, wherever that image is.
    assert [dtype for _, dtype, _ in watch.convolutions].count(torch.float32) == 8
    assert any(shape[2] == 64 and shape[1] == 3 for _, _, shape in watch.convolutions) == (not failing)
    if "_in_strips" not in failing:
        assert watch.waits == 2  # is the result finite, and the result itself


def test_running_out_of_memory_every_way_gets_one_line(watch):
    with runs_out_of_memory("_whole", "_in_strips", "_through_host"), pytest.raises(CasdyfError, match="try the CPU"):
        Restorer(network_on_cuda())(torch.rand(1, 3, 8, 8))


def test_a_float16_step(watch):
    step = make_step(network_on_cuda())
    watch.waits = 0
    take(step)
    assert (step.precision, watch.waits, watch.lost_layout) == ("fp16", 0, [])


def test_a_run_from_the_cpu_resumes(monkeypatch):
    def small():
        network = nn.Sequential(Conv(3, 8, 3), nn.BatchNorm2d(8), ResidualMultiscaleBlock(4, 2), Conv(8, 3, 1))
        return Adapted(network, Contract(half=True))

    on_cpu = make_step(small())
    take(on_cpu)
    state = copy.deepcopy(on_cpu.update.state_dict())

    monkeypatch.setenv(ops.FAST_GPU_VARIABLE, "0")
    with fake_cuda() as watch:
        with CUDA:
            network = small()
        step = make_step(network)
        step.update.load_state_dict(state)
        assert {x.device for moments in step.update.optimizer.state.values() for x in moments.values()} == {CUDA}
        watch.waits = 0
        for _ in range(2):  # the second casts all weights at once
            take(step)
    assert (step.precision, watch.waits) == ("fp16", 0)
