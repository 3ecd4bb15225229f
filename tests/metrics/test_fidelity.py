import numpy as np
import pytest
import torch
from basicsr.metrics import calculate_ssim
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch.nn import functional as F

from casdyf_basicsr.metrics import calculate_dehaze_psnr, calculate_dehaze_ssim


def noisy_pair(height, width):
    clear = torch.rand(3, height, width)
    return clear + 0.1 * torch.randn_like(clear), clear


def reference_ssim(result, clear):
    """BasicSR's, which is written apart from ours."""
    return calculate_ssim(*(255 * x.clamp(0, 1).double().numpy() for x in (result, clear)), 0, input_order="CHW")


@given(st.integers(11, 60), st.integers(11, 60))
def test_agree_with_other_implementations_on_clamped_floats(height, width):
    result, clear = noisy_pair(height, width)
    psnr = peak_signal_noise_ratio(clear.double().numpy(), result.clamp(0, 1).double().numpy(), data_range=1)
    assert calculate_dehaze_psnr(result, clear) == pytest.approx(psnr, abs=1e-5)
    assert calculate_dehaze_ssim(result[None], clear[None]) == pytest.approx(reference_ssim(result, clear), abs=1e-7)


@pytest.mark.parametrize(("size", "pooled"), [((460, 620), (232, 312)), ((40, 48), (48, 56)), ((640, 700), (216, 234))])
def test_the_papers_ssim_pools_first(size, pooled):
    result, clear = noisy_pair(*size)
    expected = reference_ssim(*(F.adaptive_avg_pool2d(x.clamp(0, 1), pooled) for x in (result, clear)))
    assert calculate_dehaze_ssim(result, clear, variant="paper") == pytest.approx(expected, abs=1e-7)


def test_the_uniform_ssim_has_a_flat_window_of_7_and_sample_variances():
    pair = [x.clamp(0, 1).double() for x in noisy_pair(20, 23)]
    a, b = (x.unfold(1, 7, 1).unfold(2, 7, 1).flatten(3) for x in pair)
    covariance = ((a + b).var(3) - a.var(3) - b.var(3)) / 2
    luminance = (2 * a.mean(3) * b.mean(3) + 0.01**2) / (a.mean(3) ** 2 + b.mean(3) ** 2 + 0.01**2)
    expected = (luminance * (2 * covariance + 0.03**2) / (a.var(3) + b.var(3) + 0.03**2)).mean().item()
    assert calculate_dehaze_ssim(*pair, variant="uniform") == pytest.approx(expected, abs=1e-7)


@given(st.integers(3, 14), st.integers(3, 14))
def test_an_image_smaller_than_the_window_scores_as_in_scikit_image(height, width):
    pair = [x.clamp(0, 1) for x in noisy_pair(height, width)]
    gaussian = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    for variant, side, weights in ("standard", 11, gaussian), ("uniform", 7, {}):
        weights = weights | {"win_size": min(side, (height - 1) | 1, (width - 1) | 1)}
        expected = structural_similarity(*(x.double().numpy() for x in pair), channel_axis=0, data_range=1, **weights)
        assert calculate_dehaze_ssim(*pair, variant=variant) == pytest.approx(expected, abs=1e-6)


def test_take_basicsrs_8_bit_arrays_and_stay_finite_on_identical_ones():
    image = np.full((5, 1, 3), 100, np.uint8)
    assert calculate_dehaze_psnr(image, image + 51) == pytest.approx(-20 * np.log10(0.2))
    assert (calculate_dehaze_psnr(image, image), calculate_dehaze_ssim(image, image)) == (100, pytest.approx(1))
