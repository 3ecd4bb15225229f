"""Each form of each operation against its plain twin in float64: outputs, every gradient and BatchNorm's statistics.

Without a GPU, its form runs on the CPU, and Triton's interpreter runs the kernels.
"""

import copy

import pytest
import torch
from torch import nn

from casdyf_basicsr import ops
from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.archs.casdyf.block import CasDyFBlock
from casdyf_basicsr.archs.casdyf.settings import Settings
from casdyf_basicsr.utils.errors import CasdyfError

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCES = {torch.float32: 2e-5, torch.float16: 3e-3}
FORMS = [("cpu", torch.float32), *((form, dtype) for form in ("gpu", "triton") for dtype in TOLERANCES)]
forms = pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{form[0]}-{form[1]}".replace("torch.", ""))


def assert_twins(operation, maps, parameters, form, modules=()):
    """`operation(maps, parameters, modules)` returns a list of maps."""
    (form, dtype), device = form, "cpu" if form[0] == "cpu" else DEVICE
    maps = [x.to(dtype).contiguous(memory_format=torch.channels_last) for x in maps]
    results = []
    for fused in (True, False):
        wide = torch.float32 if fused else torch.float64
        own_maps = [x.to(device, dtype if fused else wide, copy=True).requires_grad_() for x in maps]
        own_parameters = [x.to(device, wide, copy=True).requires_grad_() for x in parameters]
        own_modules = nn.ModuleList(copy.deepcopy(modules)).to(device, wide)
        with ops.full_float32(), ops.using(form if fused else "plain"):
            outputs = operation(own_maps, own_parameters, own_modules)
            generator = torch.Generator().manual_seed(1)
            upstream = [torch.randn(out.shape, generator=generator).to(dtype).to(out) for out in outputs]
            grads = torch.autograd.grad(outputs, [*own_maps, *own_parameters, *own_modules.parameters()], upstream)
        results.append([*outputs, *grads, *own_modules.buffers()])
    for index, (actual, wanted) in enumerate(zip(*results, strict=True)):
        error = (actual.double() - wanted).norm()
        assert error <= TOLERANCES[dtype] * wanted.double().norm(), f"result {index}"


@pytest.mark.slow
@forms
@pytest.mark.parametrize(
    ("ins", "outs", "side", "dilation", "before", "size"),
    [
        (3, 16, 3, 1, None, (9, 17)),
        (28, 24, 3, 4, None, (11, 13)),
        (12, 3, 3, 1, "lrelu", (2, 2)),
        (20, 20, 3, 1, None, (1, 5)),
        (6, 6, 3, 3, None, (7, 9)),
        (72, 136, 1, 1, "gelu", (7, 19)),
        (4, 1, 1, 1, "lrelu", (5, 3)),
    ],
)
def test_conv(ins, outs, side, dilation, before, size, form):
    def operation(maps, parameters, _):
        return [ops.conv(maps[0], *parameters, dilation=dilation, before=before, residual=maps[1])]

    maps = [torch.randn(2, ins, *size), torch.randn(2, outs, *size)]
    assert_twins(operation, maps, [torch.randn(outs, ins, side, side) / 8, torch.randn(outs)], form)


@forms
def test_grouped_conv_with_prelu_added_to_its_input(form):
    def operation(maps, parameters, _):
        weight, bias, slopes = parameters
        return [ops.conv(maps[0], weight, bias, dilation=5, groups=7, slopes=slopes, residual=maps[0])]

    weight = (torch.randn(28, 4, 3, 3) / 6).half().float()  # so that rounding flips no sign at the PReLU
    assert_twins(operation, [torch.randn(2, 28, 12, 13)], [weight, torch.randn(28), torch.randn(7)], form)


@forms
@pytest.mark.parametrize(("groups", "weight_shape"), [(7, (28, 6, 1, 1)), (1, (3, 28, 42, 1, 1))])
def test_conv_of_several_maps(groups, weight_shape, form):
    def operation(maps, parameters, _):
        return [ops.conv(maps, *parameters, groups=groups)]

    maps = [torch.randn(3, 14, 5, 9) for _ in range(3)]
    assert_twins(operation, maps, [torch.randn(weight_shape), torch.randn(28)], form)


@pytest.mark.slow
@forms
@pytest.mark.parametrize("shape", [(2, 12, 2, 2), (3, 4, 4, 3), (1, 5, 3, 7), (2, 40, 13, 11)])
def test_filter(shape, form):
    def operation(maps, parameters, _):
        return [ops.filter_reflect(maps[0], *parameters)]

    assert_twins(operation, [torch.randn(shape)], [torch.randn(*shape[:2], 9), torch.randn(shape[1])], form)


@forms
def test_filter_that_all_images_share(form):
    def operation(maps, parameters, _):
        return [ops.filter_reflect(maps[0], *parameters)]

    assert_twins(operation, [torch.randn(3, 8, 5, 6)], [torch.randn(1, 8, 9), torch.randn(8)], form)


@forms
def test_mean(form):
    assert_twins(lambda maps, *_: [ops.mean(maps[0])], [torch.randn(3, 8, 5, 6)], [], form)


@pytest.mark.slow
@forms
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(2, 12, 3, 4), (3, 40, 13, 11)])
def test_split_bands(shape, training, form):
    def operation(maps, parameters, norms):
        bands = list(ops.split_bands(maps[0], parameters[0], *norms))
        # This form rounds before LeakyReLU, so values at its kink change sides. Squaring gives those no gradient.
        return [band.square() for band in bands] if form == ("gpu", torch.float16) else bands

    norms = [nn.BatchNorm2d(shape[1]).train(training) for _ in range(2)]
    for norm in norms:
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            nn.init.uniform_(tensor, 0.2, 1.2)
    assert_twins(operation, [torch.randn(shape) + 0.5], [torch.randn(*shape[:2], 9).softmax(2)], form, norms)


@forms
@pytest.mark.parametrize("hooked", [0, 1])
def test_split_bands_with_a_hook_on_a_norm(hooked, form):
    def operation(maps, parameters, norms):
        return [band.square() for band in ops.split_bands(maps[0], parameters[0], *norms)]

    norms = [nn.BatchNorm2d(12).eval() for _ in range(2)]
    norms[hooked].register_forward_hook(lambda _, inputs, out: out * 2)
    assert_twins(operation, [torch.randn(2, 12, 3, 4)], [torch.randn(2, 12, 9).softmax(2)], form, norms)


@pytest.mark.slow
def test_a_block_with_cascade_rmb_and_fusions_trains_on_the_kernels():
    block = CasDyFBlock(8, Settings(num_rmb=1))
    results = []
    for form, dtype in (("triton", torch.float32), ("plain", torch.float64)):
        own = copy.deepcopy(block).to(DEVICE, dtype)
        x = torch.randn(4, 8, 4, 6, generator=torch.Generator().manual_seed(0)).to(DEVICE, dtype)
        with ops.full_float32(), ops.using(form):
            out = own(x)
            grads = torch.autograd.grad(out.square().sum(), list(own.parameters()))
        results.append([out, torch.cat([grad.flatten() for grad in grads])])
    for actual, wanted in zip(*results, strict=True):
        assert (actual - wanted).norm() < 1e-3 * wanted.norm()


@pytest.mark.slow
@pytest.mark.skipif(DEVICE == "cpu", reason="takes minutes in Triton's interpreter")
def test_the_whole_network_trains_on_the_kernels():
    network, hazy = CasDyFNet(width=8, num_rmb=1).cuda(), torch.rand(8, 3, 32, 48, device="cuda")
    gradients = []
    for form, dtype in (("triton", torch.float32), ("plain", torch.float64)):
        own = copy.deepcopy(network).to(dtype)
        with ops.full_float32(), ops.using(form):
            grads = torch.autograd.grad(sum(x.square().sum() for x in own(hazy.to(dtype))), list(own.parameters()))
        gradients.append(torch.cat([grad.flatten() for grad in grads]))
    assert (gradients[0] - gradients[1]).norm() < 1e-2 * gradients[1].norm()


@pytest.mark.parametrize("form", ["cpu", "gpu", "triton"])
def test_a_fast_form_refuses_second_derivatives(form):
    device = "cpu" if form == "cpu" else DEVICE
    block = CasDyFBlock(8, Settings(num_rmb=1)).to(device)
    x = torch.randn(2, 8, 4, 4, device=device, requires_grad=True)
    with ops.using(form), pytest.raises(CasdyfError, match="plainly"):
        torch.autograd.grad(block(x).sum(), x, create_graph=True)


def test_the_plain_form_has_second_derivatives():
    block = CasDyFBlock(8, Settings(num_rmb=1)).double()
    x = torch.randn(2, 8, 4, 4, dtype=torch.float64, requires_grad=True)
    with ops.plainly():
        assert torch.autograd.gradgradcheck(block, x, fast_mode=True)
