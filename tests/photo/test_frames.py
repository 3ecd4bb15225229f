"""`FrameDehazer`: a camera's frames, one at a time."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from support import hazed, scene

from casdyf_basicsr import FrameDehazer, dehaze, load_network
from casdyf_basicsr.photo.steadying import Steadier
from casdyf_basicsr.utils.errors import CasdyfError

HAZY = hazed(scene(0, 48, 64))
VIEW = hazed(cv2.resize(skimage.data.stereo_motorcycle()[0], (192, 96), interpolation=cv2.INTER_AREA), 0.35) * 0.85


@pytest.fixture(scope="module")
def network():
    return load_network("photo")


def filmed(number, kind):
    """A noisy frame, and the part of it that shows the same things in every frame."""
    left = number if kind == "pan" else 16
    frame = VIEW[:, left : left + 128] + np.random.default_rng(number).normal(0, 2, (96, 128, 3))
    if kind == "passing":
        frame[64:, max(8 * number - 70, 0) : max(8 * number - 30, 0)] = 250
    if kind == "blinking":
        frame[64:, 20:50] = 250 if number % 2 else 150
    return frame.round().astype(np.uint8), np.s_[:40, 24 - left : 128 - left]


def regions(image):
    return cv2.resize(image.astype(np.float32), (4, 2), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("weights", ["photo", "dcp"])
def test_a_still_camera_gives_the_photos_result_at_each_strength(weights):
    network = load_network(weights)
    frames, sideways = FrameDehazer(network), FrameDehazer(network, quarter_turns=1)
    for strength, seconds in ((1, 0), (0.5, 0), (2, 0.04), (0, float("inf"))):
        frames.strength = sideways.strength = strength
        expected = dehaze(network, HAZY, strength).astype(int)
        assert np.abs(frames(HAZY, seconds) - expected).max() <= 1
        assert np.abs(np.rot90(sideways(np.rot90(HAZY, -1), seconds)) - expected).max() <= 1


def test_the_size_and_type_may_change_and_bad_input_is_refused():
    frames = FrameDehazer(load_network("photo"))
    for frame in (HAZY, HAZY[::2, ::2, ::-1] / 255, HAZY[:1, :1].astype(np.uint16)):
        assert (frames(frame).shape, frames(frame).dtype) == (frame.shape, frame.dtype)
    for frame, seconds in ((None, 0.1), (HAZY[..., 0], 0.1), (HAZY * 1.0, 0.1), (HAZY, -1), (HAZY, float("nan"))):
        with pytest.raises(CasdyfError, match=r"Expected|0 seconds or more"):
            frames(frame, seconds)
    with pytest.raises(CasdyfError, match="from 0 to 2,"):
        frames.strength = 3


@pytest.mark.parametrize("kind", ["noise", "pan", "passing", "blinking"])
def test_a_shot_flickers_less_than_its_frames_alone(kind, network):
    frames, shot = FrameDehazer(network), [filmed(number, kind) for number in range(20)]

    def flicker(dehazed):
        return np.abs(np.diff([regions(dehazed(frame)[part]) for frame, part in shot][7:], axis=0)).mean()

    assert flicker(frames) < 0.6 * flicker(lambda frame: dehaze(network, frame))


@pytest.mark.parametrize("gain", [(0.95, 0.95, 0.95), (1.03, 1, 0.96)], ids=["exposure", "white balance"])
def test_the_cameras_own_drift_is_not_amplified(gain, network):
    frames = FrameDehazer(network)
    before = [regions(frames(VIEW / 255)) for _ in range(10)][-1]
    assert np.abs(regions(frames(VIEW / 255 * gain)) - before).max() < 1.3 * 0.05 * before.max()


def test_the_exposure_and_white_balance_stay_even_while_something_bright_passes(network):
    steady = Steadier(network.lights)
    for number in range(20):
        picture = torch.from_numpy(filmed(number, "passing")[0] / np.float32(255)).permute(2, 0, 1)[None]
        haze = torch.full((1, 11, 64, 64), 0.6)
        haze[:, 3:6] *= torch.tensor([1.5, 1.4, 1.2] if number % 2 else [1, 1, 1])[:, None, None]
        airlight, target = steady(picture, haze, 1 / 30)[0, :6].split(3)
        assert (target / airlight).std((1, 2)).max() < 1e-5
    assert (target / airlight)[:, 0, 0].tolist() == pytest.approx([1.25, 1.2, 1.1], abs=0.02)


def test_the_estimate_moves_with_a_pan():
    steady, view = Steadier(), torch.from_numpy(cv2.resize(VIEW, (128, 64)) / 255).float().permute(2, 0, 1)[None]
    for left in range(0, 30, 2):
        haze = (torch.arange(left, left + 64) < 50).float().expand(1, 1, 64, 64)
        steadied = steady(view[..., left : left + 64], haze, 1 / 30)
    assert steadied.sum(3).mean() == pytest.approx(haze.sum(3).mean(), abs=1)  # where its edge is


@pytest.mark.parametrize("stays", [False, True])
def test_what_passes_leaves_no_trail_and_what_stays_becomes_background(stays):
    steady, view = Steadier(), torch.from_numpy(cv2.resize(VIEW, (64, 64)) / 255).float().permute(2, 0, 1)[None]
    for number in range(-20, 80 if stays else 19):
        front, picture, haze = 3 * min(max(number, 0), 18), view.clone(), torch.ones(1, 1, 64, 64)
        picture[..., 44:56, max(front - 12, 0) : front] = 0.05
        haze[..., 40:60, max(front - 18, 0) : front] = 0  # the network's estimate is off around the car too
        steadied = steady(picture, haze + 0.1 * (-1) ** number, 1 / 30)[0, 0, 46:54]
    assert steadied[:, :36].mean() > 0.9
    assert steadied[:, 44:52].abs().max() < (0.02 if stays else 0.11)


def test_a_cut_starts_anew(network):
    frames, first = FrameDehazer(network), filmed(0, "noise")[0]
    for shot in (first, first[::-1, ::-1], hazed(first, 0.2), hazed(first[::-1, ::-1], 0.2), first // 2):
        np.testing.assert_array_equal(frames(shot), dehaze(network, shot))
        frames(shot)


def test_steadying_keeps_up_with_haze_that_thickens():
    steady, picture = Steadier(), torch.rand(1, 3, 32, 32)
    for frame in range(100):
        haze = steady(picture, torch.full((1, 6, 48, 48), frame / 25), 1 / 25)
    assert 99 / 25 - haze.mean().item() == pytest.approx(1, abs=0.05)  # seconds behind
