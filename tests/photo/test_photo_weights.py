"""The shipped `photo` weights, on photos that they were not trained on, and `dehaze` from Python."""

from unittest.mock import patch

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import hazed, scene, tiny_network

from casdyf_basicsr import FrameDehazer, dehaze, load_network
from casdyf_basicsr.images import shrink, to_array, to_tensor
from casdyf_basicsr.inference import Restorer
from casdyf_basicsr.photo import bands
from casdyf_basicsr.photo.photonet import PhotoNet, resampling
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.weights import NAMES

PHOTOS = {
    "garage": shrink(skimage.data.stereo_motorcycle()[0], 320),
    "portrait": shrink(skimage.data.astronaut(), 320),
    "cup": shrink(skimage.data.coffee(), 320),
}
HAZY = hazed(PHOTOS["garage"], 0.5)


@pytest.fixture(scope="module")
def network():
    return load_network("photo")


def with_haze(clear, transmission, airlight=(205, 210, 220)):
    transmission = np.asarray(transmission)[..., None]
    return (clear * transmission + np.array(airlight) * (1 - transmission)).round().astype(np.uint8)


def test_the_file_is_small():
    assert NAMES["photo"].stat().st_size < 5_000_000


@pytest.mark.parametrize("name", PHOTOS)
def test_haze_is_removed_without_clipping(name, network):
    clear = PHOTOS[name]
    hazy = with_haze(clear, np.linspace(0.35, 0.7, len(clear))[:, None])
    result = dehaze(network, hazy)
    assert cv2.PSNR(result, clear) > cv2.PSNR(hazy, clear) + 6
    assert ((result == 0) | (result == 255)).mean() < 0.001


def test_far_haze_clears_behind_a_near_object(network):
    clear, transmission = PHOTOS["garage"].copy(), np.full(PHOTOS["garage"].shape[:2], 0.4)
    near = np.s_[130:, :150]
    clear[near], transmission[near] = PHOTOS["cup"][: len(clear) - 130, 80:230], 1
    hazy = with_haze(clear, transmission)
    result = dehaze(network, hazy)
    assert cv2.PSNR(result[:120], clear[:120]) > cv2.PSNR(hazy[:120], clear[:120]) + 6
    assert cv2.PSNR(result[near], clear[near]) > 28


def test_a_lamp_in_dim_fog_does_not_darken_it(network):
    hazy = with_haze(PHOTOS["garage"] * 0.6, np.full((1, 1), 0.4), airlight=(150, 150, 150))
    lit = cv2.circle(hazy.copy(), (100, 80), 14, (255, 250, 230), -1)
    assert dehaze(network, lit)[120:].mean() > 0.85 * dehaze(network, hazy)[120:].mean()


@pytest.mark.parametrize("grey", [0, 16, 114, 255])
@pytest.mark.parametrize(("rows", "columns"), [(36, 0), (0, 50), (6, 6)])
def test_a_border_changes_nothing_inside_it(rows, columns, grey, network):
    framed = dehaze(network, np.pad(HAZY, ((rows, rows), (columns, columns), (0, 0)), constant_values=grey))
    assert cv2.PSNR(framed[rows : rows + len(HAZY), columns : columns + HAZY.shape[1]], dehaze(network, HAZY)) > 35


@pytest.mark.parametrize("margins", [((40, 40), (0, 0)), ((0, 0), (0, 90))], ids=["centred", "one side"])
def test_the_bars_of_a_letterbox_keep_their_grey(margins, network):
    boxed = np.pad(HAZY, (*margins, (0, 0)), constant_values=114)
    inside = np.pad(np.ones(HAZY.shape[:2], np.uint8), margins)
    result = dehaze(network, boxed)
    assert cv2.PSNR(result[inside > 0].reshape(HAZY.shape), dehaze(network, HAZY)) > 35
    assert (result[cv2.dilate(inside, np.ones((25, 25))) == 0] == 114).all()


def test_a_flat_sky_that_fades_into_the_scene_is_no_bar():
    hazy = with_haze(PHOTOS["garage"], np.linspace(-0.2, 0.7, len(HAZY)).clip(0)[:, None])
    down = resampling.inside_borders(to_tensor(hazy)[None]).down
    assert down.length > 0.99


class Inverted(PhotoNet):
    def forward(self, hazy):
        return 1 - super().forward(hazy)


@pytest.mark.parametrize("change", ["hook", "pre-hook", "global hook", "subclass", "instance", "class"])
def test_what_changes_a_call_to_photo_changes_its_result(change, monkeypatch, request):
    network, compute = load_network("photo"), PhotoNet.compute
    dehaze_frame = FrameDehazer(network)
    if change == "hook":
        network.register_forward_hook(lambda module, inputs, result: 1 - result)
    elif change == "pre-hook":
        network.register_forward_pre_hook(lambda module, inputs: 1 - inputs[0])
    elif change == "global hook":
        hook = torch.nn.modules.module.register_module_forward_hook(lambda m, _, x: 1 - x if m is network else x)
        request.addfinalizer(hook.remove)
    elif change == "subclass":
        network.__class__ = Inverted
    elif change == "instance":
        network.forward = lambda hazy: 1 - hazy
    else:
        monkeypatch.setattr(PhotoNet, "compute", lambda self, hazy: 1 - compute(self, hazy))
    expected = to_array(network(to_tensor(HAZY)[None])[0])
    np.testing.assert_allclose(dehaze(network, HAZY), expected, atol=1)
    np.testing.assert_allclose(dehaze_frame(HAZY), expected, atol=1)


def test_a_subclass_that_only_estimates_otherwise_still_runs_in_bands():
    class Own(PhotoNet):
        def estimate(self, hazy):
            return super().estimate(hazy.flip(3)).flip(3)

    assert FrameDehazer(Own()).estimates_haze


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("weights", ["photo", "paper"])
def test_weights_of_another_type_compute_in_float32(weights, dtype):
    class Recorder(list):
        def record(self, module, inputs, result):
            self.append(result.dtype)

    chosen, image = (load_network("photo"), HAZY) if weights == "photo" else (tiny_network(), HAZY[:16, :16])
    layer = next(module for module in chosen.modules() if isinstance(module, torch.nn.Conv2d))
    layer.register_forward_hook((seen := Recorder()).record)
    result = dehaze(chosen.to(dtype), image)
    assert (layer.weight.dtype, seen) == (dtype, [torch.float32])
    np.testing.assert_array_equal(result, dehaze(chosen.float(), image))


def test_dim_green_smog_comes_out_brighter_and_greyer(network):
    hazy = with_haze(
        PHOTOS["garage"] * 0.5, np.linspace(0, 0.5, len(HAZY)).clip(0.1)[:, None] ** 2 * 2, (120, 131, 118)
    )
    before, after = (image[:30].mean((0, 1)) for image in (hazy, dehaze(network, hazy)))
    assert after.mean() > 1.1 * before.mean()
    assert np.ptp(after) / after.mean() < 0.6 * np.ptp(before) / before.mean()


@pytest.mark.parametrize("name", PHOTOS)
def test_every_strength_clears_more_and_crushes_nothing(name, network):
    hazy = hazed(PHOTOS[name], 0.4)
    results = [dehaze(network, hazy, strength) for strength in (0, 0.5, 1, 1.5, 2)]
    dark_channels = [result.min(2).mean() for result in results]
    assert (np.diff(dark_channels) < -2).all()
    assert (results[-1].max(2) < 8).mean() < 0.02


def with_chroma_noise(levels):
    network = PhotoNet(chroma_noise=levels).eval()
    network.load_state_dict(load_network("photo").state_dict())
    return network


def test_chroma_noise_is_smoothed_but_luma_and_small_colours_are_not():
    hazy = with_haze(PHOTOS["garage"], np.linspace(-0.2, 0.5, len(HAZY)).clip(0)[:, None])
    hazy[20:23, 100:103] = 230, 150, 150  # a distant red light
    hazy = (hazy + np.random.default_rng(0).normal(0, 1, hazy.shape)) / 255
    rough, smooth = (dehaze(with_chroma_noise(levels), hazy) for levels in (0, 8))
    noise = [(x - x.mean(2, keepdims=True))[10:40, 150:].std(1).mean() for x in (rough, smooth)]
    assert noise[1] < 0.5 * noise[0]
    assert np.abs(smooth.mean(2) - rough.mean(2)).mean() < 0.2 / 255
    assert np.abs(smooth - rough)[20:23, 100:103].max() < 2 / 255


def test_a_faint_colour_shows_in_video_within_a_few_frames():
    network = with_chroma_noise(8)
    frames, hazy = (
        FrameDehazer(network),
        with_haze(PHOTOS["garage"], np.linspace(-0.3, 0.5, len(HAZY)).clip(0)[:, None]),
    )
    tinted = hazy.copy()
    tinted[10:50, 100:160, 0] += 3
    before, after = [frames(frame)[25:35, 120:140].mean((0, 1)) for frame in [hazy] * 15 + [tinted] * 4][14::4]
    assert (after - before) @ [1, 0, -1] > 2.5


def test_what_is_trained_is_what_runs():
    network, hazy = load_network("photo"), torch.stack([to_tensor(HAZY), to_tensor(PHOTOS["garage"])])
    assert torch.equal(network.train()(hazy), network.eval()(hazy))


UNHARMED = PHOTOS | {
    "grey": skimage.data.camera()[::2, ::2, None].repeat(3, 2),
    "night": shrink(skimage.data.hubble_deep_field(), 320),
    **{f"flat {x}": np.full((40, 60, 3), x, np.uint8) for x in (0, 128, 200, 255, (150, 180, 220))},
}


@pytest.mark.parametrize("name", UNHARMED)
def test_photos_without_haze_are_left_alone(name, network):
    assert cv2.PSNR(dehaze(network, UNHARMED[name]), UNHARMED[name]) > 30


def test_a_hazy_grey_photo_stays_grey(network):
    result = dehaze(network, hazed(UNHARMED["grey"]))
    np.testing.assert_array_equal(result, result[..., ::-1])


@pytest.mark.parametrize("weights", ["photo", "paper"])
def test_strength_gives_less_or_more(weights, network):
    chosen, image = (network, HAZY) if weights == "photo" else (tiny_network(), HAZY[:16, :16])
    changes = [np.abs(dehaze(chosen, image, strength).astype(int) - image).mean() for strength in (0, 0.5, 1, 1.5)]
    assert 0 == changes[0] < changes[1] < changes[2] < changes[3]
    for strength in (-0.1, 50, float("nan")):
        with pytest.raises(CasdyfError, match="strength must be from 0 to 2"):
            dehaze(chosen, image, strength)


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([np.uint8, np.uint16, np.float32, np.float64]))
@example(200, 300, np.uint8)
@settings(max_examples=12)
def test_bands_give_the_whole_images_result(network, height, width, dtype):
    image = to_array(to_tensor(cv2.resize(HAZY, (width, height))), dtype)
    with patch.object(bands, "_BAND_PIXELS", 2**10):
        result = dehaze(network, image)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    whole = Restorer(network)(to_tensor(image)[None])[0]
    torch.testing.assert_close(to_tensor(result), whole, rtol=0, atol=0.6 / 255 if dtype == np.uint8 else 5e-4)


@pytest.mark.parametrize("weights", ["photo", "paper"])
def test_tensors_give_what_arrays_give(weights, network):
    chosen = network if weights == "photo" else tiny_network()
    arrays = [hazed(scene(seed)) / 255 for seed in (0, 1)]
    tensor = torch.stack([to_tensor(array) for array in arrays]).double().requires_grad_()
    expected = torch.stack([to_tensor(dehaze(chosen, array)) for array in arrays]).double()
    torch.testing.assert_close(dehaze(chosen, tensor), expected, rtol=0, atol=1e-4)
    for wrong in (tensor[0], tensor.permute(0, 2, 3, 1), tensor * 255, tensor.byte(), tensor * torch.nan):
        with pytest.raises(CasdyfError, match="Expected"):
            dehaze(chosen, wrong)


def test_a_callers_autocast_changes_nothing(network):
    hazy = hazed(scene(1, 300, 400))
    with torch.autocast("cpu", torch.bfloat16):
        within = dehaze(network, hazy)
    assert np.array_equal(within, dehaze(network, hazy))
