"""`accelerate` on networks that were changed in Python: hooked, patched, swapped or subclassed."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from support import assert_identical, load, scene, tiny_network
from torch import nn
from torch.nn.utils import parametrizations, prune
from twins import as_if_large, assert_infers_alike, assert_trains_alike, images

from casdyf_basicsr import accelerate, dehaze, fast, load_network, names
from casdyf_basicsr.archs.casdyf import rmb
from casdyf_basicsr.archs.casdyf.block import OpeningMix
from casdyf_basicsr.fast import ops
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.weights import save_checkpoint


@pytest.fixture
def network():
    return tiny_network().double()


class Centring(nn.Module):
    """Sees the whole feature map, and uses `view`."""

    def forward(self, x):
        return x - x.view(len(x), -1).mean(1)[:, None, None, None]


class Doubling(OpeningMix):
    def forward(self, x):
        return 2 * super().forward(x)


def centre(_, __, output):
    return output - output.mean()


CHANGES = {
    "mix.dilated (swapped or modified)": lambda block: vars(block.mix.dilated).update(dilation=(9, 9), padding=(9, 9)),
    "mix.near (swapped or modified)": lambda block: setattr(block.mix.near, "padding_mode", "circular"),
    "mix.merge.activation (swapped or modified)": lambda block: setattr(block.mix.merge, "activation", nn.ReLU()),
    "mix.merge.expand (swapped or modified)": lambda block: setattr(block.mix.merge.expand, "bias", None),
    "branching (swapped or modified)": lambda block: setattr(block, "branching", OpeningMix(8).double()),
    "global_fusion.norm (swapped or modified)": lambda block: setattr(block.global_fusion.norm, "eps", 0.5),
    "mix (hooked)": lambda block: block.mix.register_forward_pre_hook(lambda _, inputs: inputs[0].flip(2)),
    "branching.refine.0.prelus.1 (hooked)": lambda block: (
        block.branching.refine[0].prelus[1].register_forward_hook(centre)
    ),
    "local_fusion.smooth (patched)": lambda block: setattr(block.local_fusion.smooth, "forward", torch.neg),
    "Centring (no faster version)": lambda block: block.branching.refine.append(Centring()),
    "Doubling (no faster version)": lambda block: setattr(block.mix, "__class__", Doubling),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_part_runs_as_written_and_is_named(network, change):
    hazy = images(1, 200, 8)
    unchanged = assert_infers_alike(network, hazy)
    CHANGES[change](network.decoders[0])
    with as_if_large():
        assert (assert_infers_alike(network, hazy) - unchanged).abs().max() > 1e-6
        assert_trains_alike(network, images(3, 8, 8))
    found = fast.find_changes(network)
    assert [name.removeprefix("decoders.0.") for name in found.changes] == [change]
    assert {*network.encoders, *network.decoders[1:], *network.downs, *network.ups} < found.unchanged


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant",
    [
        {"num_rmb": 2},
        {"num_rmb": 0, "local_fusion": False, "global_fusion": False},
        {"refiner": "rb", "branching": "conv"},
        {"refiner": "rdb", "local_fusion": False},
        {"branching": "resolution", "global_fusion": False},
        {"refiner": "dlk", "branching": "split"},
    ],
)
@pytest.mark.parametrize("backend", ["cpu", "generic"])
def test_each_variant_gives_the_plain_result_in_strips_and_logs_no_change(variant, backend):
    network = tiny_network(**variant).double()
    found = fast.find_changes(network)
    assert not found.changes
    assert (network.encoders[0].mix if {"refiner", "branching"} & {*variant} else network) in found.unchanged
    with as_if_large(), fast.using(backend):
        assert_infers_alike(network, images(1, 613, 11))
        assert_trains_alike(network, images(3, 8, 12))


BETWEEN_CALLS = {
    "a note": (lambda layer: setattr(layer, "note", torch.ones(2)), []),
    "other values": (lambda layer: setattr(layer, "weight", nn.Parameter(2 * layer.weight)), []),
    "a new shape in place": (lambda layer: setattr(layer.bias, "data", torch.ones(1)), ["swapped or modified"]),
    "a lost attribute": (lambda layer: delattr(layer, "padding_mode"), ["swapped or modified"]),
    "a further layer": (lambda layer: layer.add_module("extra", nn.ReLU()), ["swapped or modified"]),
    "16 bits": (lambda layer: layer.half(), ["16-bit weights"]),
}


@pytest.mark.parametrize("change", BETWEEN_CALLS)
def test_a_change_between_two_calls_is_judged_by_what_twins_read(network, change):
    apply, reasons = BETWEEN_CALLS[change]
    assert fast.find_changes(network).unchanged == {network}
    apply(network.decoders[2].global_fusion.merge.project)
    found = fast.find_changes(network)
    assert found.changes == [f"decoders.2.global_fusion.merge.project ({reason})" for reason in reasons]
    assert (network in found.unchanged) == (not reasons)


def test_a_layer_that_overwrites_its_input_does_so_as_in_the_plain_network(network):
    network.decoders[0].branching = nn.ReLU(inplace=True)
    with as_if_large():
        assert_infers_alike(network, images(1, 80, 8))


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (rmb.ResidualMultiscaleBlock, "forward", lambda self, x: x),
        (rmb, "concat_by_branch", lambda features, _: torch.cat(features, 1)),
        (nn.GELU, "forward", lambda self, x: x.relu()),
    ],
)
def test_a_class_or_module_that_is_patched_after_the_first_call(network, owner, name, replacement):
    hazy = images(1, 8, 8)
    before = assert_infers_alike(network, hazy)
    with patch.object(owner, name, replacement):
        assert not torch.allclose(assert_infers_alike(network, hazy), before)
    assert fast.find_changes(network).unchanged == {network}


@pytest.mark.parametrize("wrap", [partial(prune.l1_unstructured, amount=0.5), parametrizations.weight_norm])
def test_a_computed_weight_follows_its_parameters(network, wrap):
    layer = network.encoders[0].branching.refine[0].convs[1]
    wrap(layer, "weight")
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(3)
        actual = accelerate(network)(hazy := images(1, 8, 8))
        torch.testing.assert_close(actual, network(hazy))


def tensors(value):
    return [value] if isinstance(value, torch.Tensor) else list(value)


@pytest.mark.slow
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", [nn.Module, nn.Conv2d, nn.PReLU, "CasDyFBlock", "OpeningMix", "DFSUnit", "Up"])
def test_hooks_get_their_own_module_and_its_true_inputs_and_outputs_to_keep(network, kind, training):
    accelerated, hazy, seen = (
        accelerate(network.train(training)),
        images(3, 8, 8) if training else images(1, 160, 8),
        [],
    )
    for module in network.modules():
        if type(module).__name__ == kind if isinstance(kind, str) else isinstance(module, kind):
            module.register_forward_hook(lambda module, inputs, out: seen.append((module, [*inputs, *tensors(out)])))
    with as_if_large(), torch.set_grad_enabled(training):
        network(hazy)
        wanted, seen[:] = seen[:], []
        accelerated(hazy)
    assert wanted
    assert [module for module, _ in seen] == [module for module, _ in wanted]
    torch.testing.assert_close([kept for _, kept in seen], [kept for _, kept in wanted], atol=1e-8, rtol=0)


def test_backward_hooks_and_global_hooks_run(network):
    seen, block = [], network.train().encoders[1]
    with block.register_full_backward_hook(lambda module, *_: seen.append(module)):
        accelerate(network)(images(2, 8, 8))[-1].sum().backward()
    assert seen == [block]
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        accelerate(network)(images(2, 8, 8))
    assert {module for module in network.modules() if isinstance(module, nn.PReLU)} < set(seen)


def test_one_line_is_logged_for_a_change_and_none_without(network, log):
    dehaze(network.float(), scene(0))
    assert not log.records
    network.stem.register_forward_hook(centre)
    for _ in range(2):
        dehaze(network, scene(0))
    assert log.messages == ["These parts run as written, and the others accelerated: stem (hooked)."]


def test_the_network_is_left_as_it_was_and_shares_everything(network):
    before = [(type(module), dict(vars(module))) for module in network.modules()]
    accelerated = accelerate(network)
    with patch.object(ops, "split_bands", wraps=ops.split_bands) as split_bands:
        network(images(1, 8, 8))
        assert not split_bands.called
        accelerated(images(1, 8, 8))
        assert split_bands.call_count == 42
    assert [(type(module), vars(module)) for module in network.modules()] == before
    assert list(map(id, accelerated.parameters())) == list(map(id, network.parameters()))
    assert list(accelerated.state_dict()) == list(network.state_dict())
    assert accelerate(accelerated) is accelerated.train().float()
    assert (network.training, network.stem.weight.dtype) == (True, torch.float32)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_is_accelerated_and_has_its_own_weights(network, duplicate):
    copied = duplicate(accelerate(network))
    assert_identical(copied.state_dict(), network.state_dict())
    assert copied.stem.weight is not network.stem.weight
    assert (type(copied), type(fast.plain(copied))) == (type(accelerate(network)), type(network))


def test_it_is_saved_and_dehazes_as_the_plain_network(log):
    accelerated = accelerate(network := tiny_network())
    save_checkpoint(Path("fast.pth"), accelerated)
    assert load("fast.pth")["network"] == {"type": "CasDyFNet", **network.settings.model_dump()}
    assert (dehaze(accelerated, scene(0)) == dehaze(load_network("fast.pth"), scene(0))).all()
    assert not log.records


def test_parts_inside_another_network_are_accelerated_at_any_size(network):
    class Halving(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.block, self.down = network.stem, network.encoders[0], network.downs[0]

        def forward(self, hazy):
            return self.down(self.block(x=self.block(self.stem(hazy))), hazy[:, :, ::2, ::2])

    own = Halving()
    assert fast.find_changes(own).unchanged == {own.block, own.down}
    with as_if_large():
        assert_infers_alike(own, images(1, 171, 7))


@pytest.mark.parametrize("name", names.networks())
def test_no_shipped_network_counts_as_changed_though_class_names_repeat(name):
    network = names.networks()[name]()
    assert fast.find_changes(network).changes == []
    assert (accelerate(network) is not network) == name.startswith("CasDyF")


def test_other_devices_and_function_transforms_run_the_plain_network(network):
    hazy = images(1, 8, 8)
    gradient = torch.func.grad(lambda x: accelerate(network)(x).sum())(hazy)
    torch.testing.assert_close(gradient, torch.func.grad(lambda x: network(x).sum())(hazy))
    with patch.object(ops, "conv", side_effect=AssertionError), torch.no_grad():
        assert accelerate(network.to("meta"))(hazy.to("meta")).shape == hazy.shape


def test_second_derivatives_are_refused_and_the_way_to_them_is_named(network):
    hazy = images(1, 8, 8).requires_grad_()
    with pytest.raises(CasdyfError, match="the network itself"):
        torch.autograd.grad(accelerate(network)(hazy).sum(), hazy, create_graph=True)


def test_training_may_follow_inference_mode(network):
    with torch.inference_mode():
        accelerate(network)(images(1, 8, 8))
    accelerate(network.train())(images(2, 8, 8))[-1].sum().backward()
    assert network.encoders[0].local_fusion.logits.weight.grad.any()


def test_threads_leave_a_training_networks_statistics_alone():
    """The first thread finishes while the second is in the middle of the network."""
    network, image = tiny_network().train(), scene(0)
    network.encoders[0].global_fusion.norm.eval()  # frozen by the user
    modes, before = [module.training for module in network.modules()], copy.deepcopy(network.state_dict())
    wanted = dehaze(network, image)
    arrived, go_on = threading.Semaphore(0), [threading.Event(), threading.Event()]
    turns = iter(go_on)

    def pause(*_):
        turn = next(turns)
        arrived.release()
        assert turn.wait(60)

    network.stem.register_forward_hook(pause)
    with ThreadPoolExecutor(2) as pool:
        calls = []
        for _ in go_on:
            calls.append(pool.submit(dehaze, network, image))
            assert arrived.acquire(timeout=60)
        for turn, call in zip(go_on, calls, strict=True):
            turn.set()
            assert abs(call.result().astype(int) - wanted).max() <= 1
    assert_identical(network.state_dict(), before)
    assert [module.training for module in network.modules()] == modes


def test_a_backend_is_chosen_for_one_thread_only():
    x = torch.empty(1, 8, 2, 2)
    with fast.using("triton"), ThreadPoolExecutor(1) as pool:
        assert (ops.backend.backend_for(x), pool.submit(ops.backend.backend_for, x).result()) == ("triton", "generic")
