"""Errors of equal L1 cost what they cost the eye."""

import pytest
import torch

from casdyf_basicsr.photo.loss import PhotoLoss

TEXTURE = 0.3 + 0.4 * torch.rand(2, 3, 37, 45, generator=torch.Generator().manual_seed(0))
SKY = torch.full((1, 3, 32, 32), 0.7)


def test_the_target_costs_nothing_and_an_even_shift_its_l1():
    assert PhotoLoss()(TEXTURE, TEXTURE) == 0
    assert PhotoLoss(loss_weight=2)(TEXTURE + 0.05, TEXTURE).item() == pytest.approx(0.1, abs=1e-5)


def test_a_cast_and_a_halo_cost_more_than_a_shift():
    cast = 0.05 * torch.tensor([1, -1, 1])[:, None, None]
    halo = 0.05 * (torch.arange(32) // 8 % 2 * 2 - 1)
    assert PhotoLoss()(SKY + cast, SKY).item() == pytest.approx(0.05 + 0.05 * 8 / 9, abs=1e-5)
    loss = PhotoLoss(contrast_weight=0, blotch_weight=2)
    assert loss(SKY + halo, SKY).item() == pytest.approx(0.05 + 2 * 0.1 * 3 / 7, abs=1e-5)


def test_extra_contrast_is_asked_for_only_behind_thick_haze():
    loss = PhotoLoss(extra_contrast=0.5)
    clear, thin, thick = (loss(TEXTURE, TEXTURE, 0.8 + (TEXTURE - 0.8) * t).item() for t in (1, 0.9, 0.3))
    assert clear == pytest.approx(0, abs=1e-6)
    assert thin < 0.001
    assert thick == pytest.approx(0.15 * 1.65 * 0.5, rel=1e-3)


def test_crushing_costs_only_where_the_hazy_image_was_visible():
    loss, black = PhotoLoss(crush_weight=2), 0 * SKY
    assert loss(black, black, SKY).item() == pytest.approx(0.12)
    assert loss(black, black, black) == loss(SKY, SKY, SKY) == 0


def test_boldness_makes_too_little_contrast_cost_more_than_too_much():
    faint = 0.5 + (TEXTURE - 0.5) / 2
    l1 = (faint - TEXTURE).abs().mean()
    loss = PhotoLoss(hue_weight=0, blotch_weight=0, boldness=0.5)
    assert (loss(faint, TEXTURE) - l1).item() == pytest.approx(3 * (loss(TEXTURE, faint) - l1).item(), rel=1e-4)
    with pytest.raises(ValueError, match="boldness must be from -1 to 1"):
        PhotoLoss(boldness=2)
