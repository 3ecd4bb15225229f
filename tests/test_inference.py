"""Whole images of any size, in strips and in 16 bits."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import gpu, scene, tiny_network
from torch.nn import functional as F

from casdyf_basicsr import accelerate, dehaze, fast
from casdyf_basicsr.fast import graphs, memory, ops
from casdyf_basicsr.inference import Restorer
from casdyf_basicsr.metrics import calculate_dehaze_psnr
from casdyf_basicsr.utils.errors import CasdyfError


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return tiny_network()


@settings(max_examples=8)
@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([np.uint8, np.uint16, np.float32, np.float64]))
def test_an_array_comes_back_in_its_shape_and_type(network, height, width, dtype):
    peak = np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1
    image = scene(0, height, width)[:, ::-1]
    result = dehaze(network, (image * (peak / 255)).astype(dtype) if peak != 255 else image)
    with torch.no_grad():
        expected = network(torch.from_numpy(image / np.float32(255)).permute(2, 0, 1)[None])[0].clamp(0, 1)
    assert result.dtype == dtype
    np.testing.assert_allclose(result / peak, expected.permute(1, 2, 0), atol=1e-4 + (0.5 / peak if peak > 1 else 0))


@pytest.mark.parametrize(
    "image", [np.zeros((4, 4)), np.zeros((0, 4, 3)), np.full((4, 4, 3), 200.0), np.zeros((4, 4, 3), int)]
)
def test_an_ambiguous_array_is_refused(network, image):
    with pytest.raises(CasdyfError, match="Expected"):
        dehaze(network, image)


def test_eval_mode_pads_as_the_authors_do(network):
    hazy = torch.rand(2, 3, 20, 27)
    with torch.no_grad():
        assert torch.equal(network(hazy), network(F.pad(hazy, (0, 5, 0, 4), "reflect"))[:, :, :20, :27])


def test_strips_switch_on_by_themselves(network):
    with patch.object(ops, "split_bands", wraps=ops.split_bands) as split_bands:
        dehaze(network, scene(0, 400, 1040))
    maps = [call.args[0] for call in split_bands.call_args_list]
    assert max(x.shape[2] for x in maps if x.shape[3] == 1040) < 200


def test_a_large_image_gives_the_whole_image_result(network):
    hazy = torch.rand(1, 3, 400, 1040) * torch.linspace(0, 1, 400)[:, None]
    with torch.no_grad():
        torch.testing.assert_close(Restorer(network)(hazy), network(hazy).clamp(0, 1), atol=1e-5, rtol=0)


def test_an_image_too_large_for_memory_is_refused_at_once(network):
    with pytest.raises(CasdyfError, match=r"900000×900000 needs .* GiB of memory"):
        Restorer(network)(torch.zeros(1, 3, 1, 1).expand(1, 3, 900_000, 900_000))


@gpu
def test_float16_graphs_and_strips_agree_with_float32(monkeypatch):
    network = tiny_network().cuda()
    half, exact = Restorer(network), Restorer(network, exact=True)
    photos = [torch.rand(1, 3, *size) for size in [(301, 90)] * 4 + [(1, 1), (301, 90)]]
    for hazy, result in [(hazy, half(hazy)) for hazy in photos]:
        assert calculate_dehaze_psnr(result, exact(hazy)) > 60
    for module in (memory, graphs):
        monkeypatch.setattr(module, "GPU_WHOLE_PIXELS", 0)
    monkeypatch.setattr(memory, "_GPU_STRIP_VALUES", 2**16)
    assert calculate_dehaze_psnr(half(photos[0]), Restorer(network.cpu())(photos[0])) > 60


@pytest.mark.parametrize("wrap", [accelerate, fast.plain])
def test_float16_does_not_round_the_faint_contrast_of_dense_haze(wrap):
    side = wrap(tiny_network().downs[0].side)
    hazy = 0.7 + torch.rand(1, 3, 64, 64) / 100
    with torch.no_grad():
        with torch.autocast("cpu", torch.float16):
            half = side(hazy)
        assert torch.equal(half, side(hazy))


def test_in_float16_a_flat_map_has_no_high_band():
    norms = [torch.nn.Identity(), torch.nn.Identity()]
    kernels = torch.randn(2, 500, 9).softmax(2)
    _, high = ops.split_bands(torch.full((2, 500, 3, 3), 1.9, dtype=torch.float16), kernels, *norms)
    assert not high.any()
