"""Each Triton operation against its plain twin in float64: outputs, every gradient and BatchNorm's statistics.

Without a GPU, Triton's interpreter runs the kernels.
"""

import copy

import pytest
import torch
from torch import nn

from casdyf_basicsr import ops
from casdyf_basicsr.archs import CasDyFNet

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCES = {torch.float32: 2e-5, torch.float16: 3e-3}
dtypes = pytest.mark.parametrize("dtype", TOLERANCES, ids=["float32", "float16"])


def assert_twins(operation, maps, parameters, dtype, modules=()):
    """`operation(maps, parameters, modules)` returns a list of maps."""
    maps = [x.to(dtype) for x in maps]
    results = []
    for fused in (True, False):
        wide = torch.float32 if fused else torch.float64
        own_maps = [x.to(DEVICE, dtype if fused else wide, copy=True).requires_grad_() for x in maps]
        own_parameters = [x.to(DEVICE, wide, copy=True).requires_grad_() for x in parameters]
        own_modules = nn.ModuleList(copy.deepcopy(modules)).to(DEVICE, wide)
        with ops.full_float32(), ops.using("triton" if fused else "plain"):
            outputs = operation(own_maps, own_parameters, own_modules)
            generator = torch.Generator().manual_seed(1)
            upstream = [torch.randn(out.shape, generator=generator).to(dtype).to(out) for out in outputs]
            grads = torch.autograd.grad(outputs, [*own_maps, *own_parameters, *own_modules.parameters()], upstream)
        results.append([*outputs, *grads, *own_modules.buffers()])
    for index, (actual, wanted) in enumerate(zip(*results, strict=True)):
        error = (actual.double() - wanted).norm()
        assert error <= TOLERANCES[dtype] * wanted.double().norm(), f"result {index}"


@dtypes
@pytest.mark.parametrize(
    ("ins", "outs", "side", "dilation", "before", "size"),
    [
        (3, 16, 3, 1, None, (9, 17)),
        (28, 24, 3, 4, None, (11, 13)),
        (12, 3, 3, 1, "lrelu", (2, 2)),
        (72, 136, 1, 1, "gelu", (7, 19)),
        (4, 1, 1, 1, "lrelu", (5, 3)),
    ],
)
def test_conv(ins, outs, side, dilation, before, size, dtype):
    def operation(maps, parameters, _):
        return [ops.conv(maps[0], *parameters, dilation=dilation, before=before, residual=maps[1])]

    maps = [torch.randn(2, ins, *size), torch.randn(2, outs, *size)]
    assert_twins(operation, maps, [torch.randn(outs, ins, side, side) / 8, torch.randn(outs)], dtype)


@dtypes
def test_grouped_conv_with_prelu_added_to_its_input(dtype):
    def operation(maps, parameters, _):
        weight, bias, slopes = parameters
        return [ops.conv(maps[0], weight, bias, dilation=5, groups=7, slopes=slopes, residual=maps[0])]

    weight = (torch.randn(28, 4, 3, 3) / 6).half().float()  # so that rounding flips no sign at the PReLU
    assert_twins(operation, [torch.randn(2, 28, 12, 13)], [weight, torch.randn(28), torch.randn(7)], dtype)


@dtypes
@pytest.mark.parametrize(("groups", "weight_shape"), [(7, (28, 6, 1, 1)), (1, (3, 28, 42, 1, 1))])
def test_conv_of_several_maps(groups, weight_shape, dtype):
    def operation(maps, parameters, _):
        return [ops.conv(maps, *parameters, groups=groups)]

    maps = [torch.randn(3, 14, 5, 9) for _ in range(3)]
    assert_twins(operation, maps, [torch.randn(weight_shape), torch.randn(28)], dtype)


@dtypes
@pytest.mark.parametrize("shape", [(2, 12, 2, 2), (1, 5, 3, 7), (2, 40, 13, 11)])
def test_filter(shape, dtype):
    def operation(maps, parameters, _):
        return [ops.filter_reflect(maps[0], *parameters)]

    assert_twins(operation, [torch.randn(shape)], [torch.randn(*shape[:2], 9), torch.randn(shape[1])], dtype)


@dtypes
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(2, 12, 3, 4), (3, 40, 13, 11)])
def test_split_bands(shape, training, dtype):
    def operation(maps, parameters, norms):
        return list(ops.split_bands(maps[0], parameters[0], *norms))

    norms = [nn.BatchNorm2d(shape[1]).train(training) for _ in range(2)]
    for norm in norms:
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            nn.init.uniform_(tensor, 0.2, 1.2)
    assert_twins(operation, [torch.randn(shape) + 0.5], [torch.randn(*shape[:2], 9).softmax(2)], dtype, norms)


def test_the_whole_network_trains_on_the_kernels():
    network = CasDyFNet(width=8, num_rmb=0, branching="split").to(DEVICE)
    hazy = torch.rand(2, 3, 8, 12, device=DEVICE)
    gradients = []
    for fused in (True, False):
        with ops.full_float32(), ops.using("triton" if fused else "plain"):
            grads = torch.autograd.grad(sum(x.square().sum() for x in network(hazy)), list(network.parameters()))
        gradients.append(torch.cat([grad.flatten() for grad in grads]))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()
