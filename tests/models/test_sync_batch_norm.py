"""Synchronised BatchNorm, against PyTorch's own. tests/host/test_several_ranks.py runs it under torchrun."""

import copy
import time

import pytest
import torch
from support import gpu, step_for
from torch import distributed, nn

from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.models.sync_batch_norm import convert_sync_batch_norm, has_sync_batch_norm
from casdyf_basicsr.utils import ranks
from casdyf_basicsr.utils.ranks import wants_sync_batch_norm


def shared_copy(norm):
    shared = copy.deepcopy(norm)
    convert_sync_batch_norm(shared)
    return shared


def output_and_gradients(norm, x, grad):
    x = x.clone().requires_grad_()
    output = norm(x)
    return output, *torch.autograd.grad(output, [x, *norm.parameters()], grad)


@pytest.mark.parametrize("settings", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}])
@pytest.mark.parametrize(("kind", "shape"), [(nn.BatchNorm1d, (3, 5)), (nn.BatchNorm2d, (2, 5, 3, 7))])
def test_alone_it_is_batch_norm(kind, shape, settings):
    plain = kind(5, **settings)
    for parameter in plain.parameters():
        nn.init.normal_(parameter)
    shared = shared_copy(plain)
    assert isinstance(shared, kind) and has_sync_batch_norm(shared) and not has_sync_batch_norm(plain)
    for _ in range(2):
        x, grad = torch.randn(shape) + 2, torch.randn(shape)
        torch.testing.assert_close(output_and_gradients(shared, x, grad), output_and_gradients(plain, x, grad))
    torch.testing.assert_close(shared.state_dict(), plain.state_dict())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def device(request):
    """With a process group of one, so that the exchanges go through gloo or NCCL."""
    backend = "nccl" if request.param == "cuda" else "gloo"
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    yield request.param
    time.sleep(0.1)  # see launch._leave_processes
    distributed.destroy_process_group()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_lose_only_their_own_rounding_and_stay_channels_last(dtype, device):
    """The mean is 100 deviations from zero, and both the squares and the sums are past float16's range."""
    x, grad = (
        (torch.randn(2, 4, 64, 64) * 4 + offset).to(device, dtype, memory_format=torch.channels_last)
        for offset in (400, 30)
    )
    plain = nn.BatchNorm2d(4).to(device)
    with torch.autocast(device, dtype):
        results = output_and_gradients(shared_copy(plain), x, grad)
    assert all(y.dtype == dtype and y.is_contiguous(memory_format=torch.channels_last) for y in results[:2])
    for result, exact in zip(results, output_and_gradients(plain.double(), x.double(), grad.double()), strict=True):
        assert (result - exact).norm() / exact.norm() < max(torch.finfo(dtype).eps, 2e-3)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=gpu)], indirect=True)
def test_a_cuda_graph_holds_the_exchanges(device):
    network, batches, ends = CasDyFNet(width=8, num_rmb=1).to(device), torch.rand(4, 2, 2, 3, 32, 32), []
    for graphed in (False, True):
        step = step_for(shared_copy(network), rate=0, cuda_graph=graphed, precision="fp32")
        assert step.graphed == graphed
        for hazy, clear in batches:
            step.feed({"train": {"lq": hazy, "gt": clear}})
            step.run()
        ends.append(step.update.bucket.clone())
    step.plan()  # NCCL waits for its graphs to go before it shuts down
    assert (ends[0] - ends[1]).norm() < 1e-3 * ends[0].norm()


def test_frozen_layers_stay_frozen_and_silent(monkeypatch):
    frozen = nn.BatchNorm2d(3).eval().requires_grad_(False)
    shared, x = shared_copy(frozen), torch.randn(2, 3, 4, 4)
    monkeypatch.delattr(ranks, "sum_")
    assert torch.equal(shared(x), frozen(x))
    assert not (shared.training or shared.weight.requires_grad or shared.num_batches_tracked)


def test_momentum_0_keeps_the_running_statistics():
    shared = shared_copy(nn.BatchNorm2d(3, momentum=0))
    shared(torch.randn(2, 3, 4, 4))
    assert (shared.running_mean.tolist(), shared.running_var.tolist()) == ([0] * 3, [1] * 3)


def test_auto_shares_below_8_images_a_process():
    cases = [("auto", 7, 2), (True, 8, 2), ("auto", 8, 2), (False, 2, 2), (True, 2, 1)]
    assert [wants_sync_batch_norm(*case) for case in cases] == [True, True, False, False, False]
