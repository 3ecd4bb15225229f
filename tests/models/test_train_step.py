"""The step against a textbook one, and its guards. With a GPU, they also run in float16 inside CUDA graphs."""

import copy
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from support import gpu, step_for
from torch import nn

from casdyf_basicsr import fast
from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.losses import MultiScaleFrequencyLoss
from casdyf_basicsr.utils.errors import CasdyfError

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])


def small_network():
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.GELU(), nn.Conv2d(8, 3, 1))


def make_step(network, device="cpu", **settings):
    ema = copy.deepcopy(network.to(device)).requires_grad_(False)
    return step_for(network, ema, ema_decay=0.5, **{"cuda_graph": True} | settings), ema


def set_rate(step, rate):
    step.update.optimizers["g"].set_learning_rates([rate])


def take(step, hazy=None, clear=None):
    hazy, clear = (torch.rand(4, 3, 16, 16) if x is None else x for x in (hazy, clear))
    step.feed({"train": {"lq": hazy, "gt": clear}})
    step.run()


def snapshot(*modules):
    return [x.clone() for module in modules for x in module.state_dict().values()]


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


@devices
@pytest.mark.parametrize("parts", [1, 2])
def test_matches_adam_with_clipping_accumulation_and_a_changing_rate(device, parts):
    network = small_network().to(device)
    twin, average = copy.deepcopy(network), copy.deepcopy(network.state_dict())
    step, ema = make_step(network, device, clip_grad_norm=0.001, precision="fp32", micro_batches=parts)
    optimizer = torch.optim.Adam(twin.parameters())
    for rate in (1e-3, 3e-3, 1e-4, 0, 2e-3):
        hazy, clear = torch.rand(2, 4, 3, 16, 16, device=device)
        set_rate(step, rate)
        take(step, hazy, clear)

        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        for x, y in zip(hazy.chunk(parts), clear.chunk(parts), strict=True):
            (MultiScaleFrequencyLoss()(twin(x), y) / parts).backward()
        norm = nn.utils.clip_grad_norm_(twin.parameters(), 0.001)
        optimizer.step()
        average = {name: (average[name] + x) / 2 for name, x in twin.state_dict().items() if x.is_floating_point()}

        assert step.update.grad_norms["g"].item() == pytest.approx(norm.item(), rel=1e-3)
        torch.testing.assert_close(network.state_dict(), twin.state_dict(), atol=2e-5, rtol=1e-4)
    torch.testing.assert_close({name: ema.state_dict()[name] for name in average}, average, atol=2e-5, rtol=1e-4)


@pytest.mark.slow
@devices
@pytest.mark.parametrize("spoilt", ["hazy", "clear"])
def test_a_nan_batch_reaches_nothing(device, spoilt):
    network = CasDyFNet(width=8, num_rmb=1)
    step, ema = make_step(network, device)
    for _ in range(3):
        take(step)
    before, moments = snapshot(network, ema), copy.deepcopy(step.update.state_dict()["update"])

    take(step, **{spoilt: torch.full((4, 3, 16, 16), torch.nan)})
    assert same(snapshot(network, ema), before)
    torch.testing.assert_close(step.update.state_dict()["update"]["optimizer"], moments["optimizer"], atol=0, rtol=0)
    assert step.update.skipped.item() == moments["skipped"] + 1
    assert step.update.loss_scale.item() == moments["loss_scale"]

    for _ in range(12 if device == "cuda" else 1):  # float16 may have to halve its scale first
        take(step)
    assert step.update.skipped_in_a_row.item() == 0
    assert all(x.isfinite().all() for x in snapshot(network, ema))
    assert not same(snapshot(network, ema), before)


@devices
def test_loss_scale_halves_on_overflow_grows_back_and_is_saved(device):
    network = small_network()
    step, _ = make_step(network, device, precision="fp16")
    step.update.loss_scale.fill_(2.0**24)
    before = snapshot(network)
    take(step)
    assert step.update.loss_scale.item() == 2.0**23
    assert same(snapshot(network), before)

    step.update.loss_scale.fill_(4)
    step.update.good_steps.fill_(1998)
    for _ in range(3):
        take(step)
    resumed, _ = make_step(network, device, precision="fp16")
    resumed.update.load_state_dict(step.update.state_dict())
    assert (resumed.update.loss_scale.item(), resumed.update.good_steps.item()) == (8, 1)
    set_rate(resumed, 0)
    before = [x.detach().clone() for x in network.parameters()]
    for _ in range(3):
        take(resumed)
    assert same(list(network.parameters()), before)


@gpu
def test_casdyf_net_in_a_graph_follows_the_rate_and_updates_its_statistics():
    network = CasDyFNet(width=8, num_rmb=1)
    step, _ = make_step(network, "cuda")
    step.update.loss_scale.fill_(1)
    for _ in range(3):
        take(step)
    for rate in (0, 1e-3):
        weights, buffers = [x.clone() for x in network.parameters()], [x.clone() for x in network.buffers()]
        set_rate(step, rate)
        take(step)
        assert same(list(network.parameters()), weights) == (rate == 0)
        assert not any(torch.equal(a, b) for a, b in zip(network.buffers(), buffers, strict=True))


@gpu
@pytest.mark.parametrize(("backend", "precision"), [("generic", "fp16"), (None, "bf16"), (None, "fp16")])
def test_a_graph_gives_the_same_gradient_with_or_without_the_kernels(backend, precision, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", precision == "fp16")  # as BasicSR sets it
    network, batches, ends = CasDyFNet(width=8, num_rmb=1).cuda(), torch.rand(4, 2, 2, 3, 32, 32), []
    for graphed in ("auto", False):
        step = step_for(copy.deepcopy(network), rate=0, cuda_graph=graphed, precision=precision)
        step.update.loss_scale.fill_(1)
        assert step.graphed == bool(graphed)
        with fast.using(backend):
            for batch in batches:
                take(step, *batch)
        ends.append(step.update.gradient)
    assert (ends[0] - ends[1]).norm() < 0.02 * ends[0].norm()


def residual_blocks_with_dropout():
    blocks = [nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Dropout(0.3)) for _ in range(6)]
    return nn.Sequential(*blocks)


def hooked_casdyf_net():
    network = CasDyFNet(width=8, num_rmb=1)
    network.encoders[0].mix.near.register_forward_hook(lambda _, __, out: 2 * out)
    return network


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [partial(CasDyFNet, width=8, num_rmb=1), hooked_casdyf_net, residual_blocks_with_dropout]
)
def test_recomputing_gives_the_same_gradient_and_statistics_and_keeps_less(build):
    network, ends, kept = build(), [], []
    for recompute in (False, True):
        step, _ = make_step(own := copy.deepcopy(network), micro_batches=2, recompute=recompute)
        torch.manual_seed(1)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, sizes=sizes: sizes.append(x.nbytes) or x, lambda x: x):
            take(step)
        ends.append([step.update.bucket, *snapshot(own)])
        kept.append(sum(sizes))
        assert not any("forward" in vars(module) for module in own.modules())
    assert same(*ends)
    assert kept[1] < kept[0] / 2


def test_running_out_of_memory_names_recompute(monkeypatch):
    step, _ = make_step(small_network())
    monkeypatch.setattr(step, "compute_losses", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(CasdyfError, match=r"train\.recompute"):
        take(step)


@devices
@pytest.mark.slow
@pytest.mark.parametrize("recompute", [False, True])
def test_a_compiled_network_takes_the_same_step_and_keeps_its_names(device, recompute):
    torch.compiler.reset()
    network, ends = nn.Sequential(small_network()), []
    for compiled in (False, True):
        step, _ = make_step(
            own := copy.deepcopy(network),
            device,
            compile=compiled,
            recompute=recompute,
            precision="fp32",
            cuda_graph=not recompute,
        )
        torch.manual_seed(1)
        # On the CPU, PyTorch's C++ build would add a minute and test nothing of ours.
        with fast.full_float32(), torch.compiler.set_stance(force_backend="aot_eager" if device == "cpu" else None):
            take(step)
        ends.append((step.update.bucket, list(own.state_dict())))
    torch.testing.assert_close(ends[0][0], ends[1][0], atol=1e-4, rtol=1e-3)
    assert ends[0][1] == ends[1][1]
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
