import math
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import skimage.data
import torch
import torchvision
from basicsr.metrics import calculate_metric, calculate_psnr
from basicsr.utils.registry import METRIC_REGISTRY
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import deltaE_ciede2000, rgb2lab
from support import hazed, scene

from casdyf_basicsr.images import to_tensor
from casdyf_basicsr.inference import Restorer
from casdyf_basicsr.metrics import calculate_dehaze_ciede2000
from casdyf_basicsr.metrics.choosing import metrics_for
from casdyf_basicsr.metrics.scoring import Sample
from casdyf_basicsr.metrics.settings import ValidationSettings
from casdyf_basicsr.utils.errors import CasdyfError

CLEAR = scene(0, 96, 192)
HAZY = hazed(CLEAR)
PHOTO = skimage.data.coffee()[100:196, 200:392]


def chosen(metrics, has_clear=True):
    return metrics_for(ValidationSettings(metrics=metrics).metrics, has_clear)


def scores(metrics, result=HAZY, clear=CLEAR, hazy=HAZY):
    images = [None if image is None else to_tensor(image) for image in (result, hazy, clear)]
    sample = Sample(*images, "a.png", torch.device("cpu"))
    return {name: x.image_score(x.value(sample)) for name, x in chosen(metrics, clear is not None).items()}


@pytest.fixture
def register(monkeypatch):
    return lambda name, function: monkeypatch.setitem(METRIC_REGISTRY._obj_map, name, function)


@pytest.mark.slow
@given(st.integers(1, 40), st.sampled_from([1, 7, 2500]))
def test_ciede2000_is_scikit_images_on_rgb_tensors_and_basicsrs_bgr_arrays(height, width):
    first, second = np.random.default_rng(height).integers(0, 256, (2, height, width, 3), np.uint8)
    expected = pytest.approx(deltaE_ciede2000(rgb2lab(first), rgb2lab(second)).mean(), rel=1e-5)
    assert calculate_dehaze_ciede2000(to_tensor(first), to_tensor(second)) == expected
    arrays = {"img": first[..., ::-1], "img2": second[..., ::-1]}
    assert calculate_metric(arrays, {"type": "calculate_dehaze_ciede2000"}) == expected


def test_basicsrs_metrics_get_what_they_expect():
    section = {"type": "calculate_psnr", "test_y_channel": True}
    found = scores({"y": section, "calculate_psnr_pt": {}, "psnr": {}})
    assert found["y"] == calculate_psnr(HAZY[..., ::-1], CLEAR[..., ::-1], 0, test_y_channel=True)
    assert found["calculate_psnr_pt"] == pytest.approx(found["psnr"], abs=1e-3)


def test_without_clear_images_the_users_own_metrics_score_and_niqe_only_steps_in(register):
    register("calculate_blue", lambda img, **_: img[..., 0].mean())
    register("calculate_either", lambda img, img2=None: img2 is None)
    assert scores(["psnr", "blue", "either"], clear=None) == {"blue": HAZY[..., 2].mean(), "either": 1}
    assert scores(["either"]) == {"either": 0}
    assert list(chosen(["psnr"], has_clear=False)) == ["niqe"]
    for switched_off in ({"psnr": {}, "niqe": None}, {}, None):
        assert chosen(switched_off, has_clear=False) == {}


def test_which_way_is_better(register):
    def declared(img):
        return 0

    declared.better = "lower"
    register("declared", declared)
    register("silent", lambda img: 0)
    metrics = chosen("psnr,ssim_paper,ciede2000,niqe,declared,silent,calculate_ssim:lower")
    assert [x.better for x in metrics.values()] == ["higher", "higher", "lower", "lower", "lower", None, "lower"]


def test_one_metric_cannot_spoil_the_images_of_the_next(register):
    register("spoils", lambda img, img2: img.fill(0) or img2.fill(0) or 0)
    register("spoils_pt", lambda img, img2: img.zero_().sum() + img2.zero_().sum())
    assert scores(["spoils", "spoils_pt", "psnr"])["psnr"] == scores(["psnr"])["psnr"]


def test_a_failing_metric_is_named_with_its_image(register):
    register("broken", lambda img: {}["key"])
    with pytest.raises(CasdyfError, match=r"Cannot compute broken for a\.png: KeyError"):
        scores(["broken"])
    with pytest.raises(CasdyfError, match="leaves nothing"):
        scores({"psnr": {"crop_border": 48}})


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_black_frame_has_no_niqe_and_is_left_out_of_the_average(log):
    black, photo = (scores(["niqe", "psnr"], result) for result in (np.zeros_like(HAZY), PHOTO))
    assert black["niqe"] is None
    niqe = chosen(["niqe"])["niqe"]
    assert niqe.set_scores([np.array(math.nan), np.array(photo["niqe"])]) == {"niqe": photo["niqe"]}
    assert "niqe is averaged over 1 of 2 images" in log.text
    assert math.isnan(niqe.set_scores([np.array(math.nan)])["niqe"])


def test_crushed_counts_the_pixels_that_were_visible_in_the_input_and_are_black_now():
    hazy = np.uint8([[[24, 0, 0], [23, 23, 23], [0, 0, 24], [255, 255, 255], [0, 0, 0]]])
    result = np.uint8([[[7, 7, 7], [0, 0, 0], [0, 8, 0], [0, 0, 0], [0, 0, 0]]])
    for clear in (None, np.zeros_like(hazy)):
        assert scores(["crushed"], result, clear, hazy) == {"crushed": 40}
    assert chosen(["crushed"])["crushed"].better == "lower"


def test_any_metric_can_take_the_input_for_its_reference():
    sections = {"psnr_input": {}, "kept": {"type": "ssim", "against": "input"}}
    assert list(scores(sections, PHOTO, None).values()) == list(scores(["psnr", "ssim"], PHOTO, HAZY).values())
    with pytest.raises(CasdyfError, match=r"psnr\.against: expected clear or input"):
        chosen({"psnr": {"against": "hazy"}})


@pytest.mark.slow
@pytest.mark.skipif(find_spec("pyfade") is None, reason="needs the fade extra")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_fade_is_the_librarys_on_rgb_and_rises_with_haze():
    from pyfade import fade

    clear, hazy = (scores(["fade"], image, None)["fade"] for image in (PHOTO, hazed(PHOTO)))
    assert fade(PHOTO) == clear < hazy
    assert calculate_metric({"img": PHOTO[..., ::-1], "img2": CLEAR}, {"type": "calculate_dehaze_fade"}) == clear
    assert chosen(["fade"])["fade"].better == "lower"
    assert scores(["fade"], np.zeros_like(PHOTO)) == {"fade": None}


def test_a_metric_of_the_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyfade", None)
    with pytest.raises(CasdyfError, match=r"FADE needs .*\[iqa\]"):
        chosen(["fade"])
    monkeypatch.setitem(sys.modules, "pyiqa", None)
    with pytest.raises(CasdyfError, match=r"unknown type 'lpips'.*\[iqa\]"):
        chosen(["lpips"])


@pytest.mark.slow
@pytest.mark.skipif(find_spec("pyiqa") is None, reason="needs the iqa extra")
def test_pyiqas_metrics_that_need_no_download(monkeypatch):
    import pyiqa

    monkeypatch.setattr(torchvision.models, "alexnet", lambda **_: torchvision.models.AlexNet())
    hazy, clear = to_tensor(HAZY)[None], to_tensor(CLEAR)[None]
    unweighted = {"type": "lpips", "pretrained": False}
    Restorer(torch.nn.Identity(), exact=True)(hazy)  # pyiqa reads precision flags that this sets and restores
    before = torch.get_rng_state()
    found = scores({"piqe": {}, "gmsd": {}, "pyiqa_psnr": {}, "psnr": {}, "seeded": unweighted})
    assert torch.equal(torch.get_rng_state(), before)
    assert found["piqe"] == pytest.approx(pyiqa.create_metric("piqe", device="cpu")(hazy).item())
    assert found["gmsd"] == pytest.approx(pyiqa.create_metric("gmsd", device="cpu")(hazy, clear).item())
    assert found["pyiqa_psnr"] == pytest.approx(found["psnr"], abs=1e-3)
    assert found["seeded"] != 0
    assert scores({"seeded": unweighted}, result=CLEAR) == {"seeded": 0}
    assert {name: x.better for name, x in chosen(["piqe", "gmsd"], has_clear=False).items()} == {"piqe": "lower"}
