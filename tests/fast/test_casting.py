"""Casting all weights to 16 bits in one go changes no bit of a result."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical, step_for
from torch import nn

from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.fast.ops import generic
from casdyf_basicsr.fast.ops.casting import SharedCast, cast_weight

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=4)


@pytest.fixture(params=[True, False], ids=["oneDNN", "without oneDNN"])
def _kernels(request, monkeypatch):
    """Without oneDNN, any CPU convolves 16 bits as one without AVX-512 does: the rounding depends on the layout."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", request.param)


def gradients(network, precision, passes):
    """The gradient of one batch, found several times over. The first pass learns which weights to cast together."""
    step = step_for(network, precision=precision)
    hazy, clear = torch.rand(2, 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    step.feed({"train": {"lq": hazy, "gt": clear}})
    found = []
    for _ in range(passes):
        step.find_gradient()
        found.append(step.update.gradient.clone())
    return found


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_one_cast_for_all_weights_gives_autocasts_gradient(precision, monkeypatch):
    network = CasDyFNet(width=8, num_rmb=1).to(memory_format=torch.channels_last)  # so both run the same kernels
    _, together = gradients(network, precision, passes=2)
    monkeypatch.setattr(generic, "cast_weight", torch.Tensor.to)
    [as_autocast] = gradients(network, precision, passes=1)
    assert as_autocast.any()
    assert_identical(together, as_autocast)


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_first_step_after_resuming_has_the_gradient_of_any_other(precision):
    first, later = gradients(CasDyFNet(width=8, num_rmb=1), precision, passes=2)
    assert_identical(first, later)


@given(st.lists(shapes, min_size=1, max_size=5), st.sampled_from([torch.float16, torch.bfloat16]))
def test_every_pass_gives_the_same_values_layout_and_gradient(shapes, dtype):
    """Each weight is used three times: with no gradient, as for a pseudo-label, and then twice with one."""
    torch.manual_seed(0)
    shared = SharedCast()
    weights = [nn.Parameter(torch.randn(shape)) for shape in shapes]
    factors = [torch.randn(2, *shape).to(dtype) for shape in shapes]
    for _ in range(2):
        with shared.to(dtype):
            with torch.inference_mode():
                for weight in weights:
                    cast_weight(weight, dtype)
            loss = 0
            for weight, pair in zip(weights, factors, strict=True):
                cast = cast_weight(weight, dtype)
                assert_identical(cast, weight.to(dtype))
                assert cast.ndim == 1 or cast.movedim(1, -1).is_contiguous()
                loss += (cast * pair[0]).sum() + (cast_weight(weight, dtype) * pair[1]).sum()
            assert_identical(torch.autograd.grad(loss, weights), [(pair[0] + pair[1]).float() for pair in factors])


def test_weights_that_are_cast_together_keep_their_values_and_are_aligned():
    shared = SharedCast()
    weights = [torch.nn.Parameter(torch.randn(shape)) for shape in [(7,), (3, 4, 3, 3), (8, 4, 3, 3), (1,), (32,)]]
    for _ in range(2):  # the first pass learns which weights are cast
        with shared.to(torch.float16):
            cast = [cast_weight(weight, torch.float16) for weight in weights]
    assert all(torch.equal(x, weight.half()) for x, weight in zip(cast, weights, strict=True))
    assert len({x.untyped_storage().data_ptr() for x in cast}) == 1
    assert [x.data_ptr() % 32 for x in cast if x.numel() % 16 == 0] == [0, 0]
