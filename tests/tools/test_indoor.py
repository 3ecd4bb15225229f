"""The shipped `indoor` weights, and the short recipe that made them."""

from pathlib import Path

import numpy as np
import pytest
import skimage.data
from support import casdyf, evaluate, load, read_csv, save, scene, train

from casdyf_basicsr import dehaze, load_network
from casdyf_basicsr.config import SHIPPED, read_options
from casdyf_basicsr.weights import NAMES, read_checkpoint


def test_they_are_small_and_the_network_of_their_option_file():
    section = read_options(SHIPPED / "train_casdyf_indoor.yml")["network_g"]
    assert section.items() <= read_checkpoint("indoor").network.items()
    assert NAMES["indoor"].stat().st_size <= 8_000_000
    assert type(load_network("indoor")).__name__ == "CasDyFNet"


@pytest.mark.slow
def test_the_full_ones_are_the_papers_network_and_float16_keeps_a_result():
    assert sum(x.numel() for x in load_network("indoor_full").parameters()) == 6_228_179
    casdyf("export", "indoor", "half.safetensors", "--float16")
    assert Path("half.safetensors").stat().st_size < 0.6 * NAMES["indoor"].stat().st_size
    whole, half = (dehaze(load_network(x), scene(0) / 255) for x in ("indoor", "half.safetensors"))
    assert 0 < np.abs(whole - half).max() < 1 / 255


@pytest.mark.slow
@pytest.mark.parametrize("name", ["indoor", "indoor_full"])
def test_test_compare_and_analyze_take_them_and_they_thin_the_haze_of_an_unseen_room(name):
    garage, _, disparity = (x[::3, ::3] for x in skimage.data.stereo_motorcycle())
    depth = 1 / (np.where(np.isfinite(disparity), disparity, np.median(disparity)) + 31)  # its cameras' offset
    t = np.exp(-depth / depth.max())[..., None]
    save("datasets/SOTS/indoor/gt/1400.png", garage)
    save("datasets/SOTS/indoor/hazy/1400_1.png", (garage * t + 255 * (1 - t)).round().astype(np.uint8))
    folders = "--hazy", "datasets/SOTS/indoor/hazy", "--clear", "datasets/SOTS/indoor/gt"
    casdyf("compare", *folders, "--no-costs", "-o", "out", name)
    hazy, indoor = (float(row["psnr"]) for row in read_csv("out/summary.csv"))
    assert indoor > hazy + 4  # far less than on NYU's rooms, as the docs say

    evaluate(f"path:pretrain_network_g={name}")
    assert float(read_csv("results/casdyf_its/SOTS-indoor.csv")[0]["psnr"]) == pytest.approx(indoor)
    assert "cascade" in casdyf("analyze", "indoor", "-o", "analysis").output


@pytest.mark.slow
def test_the_short_recipe_runs_through_its_stages():
    Path("depths").mkdir()
    for number in range(3):
        save(f"images/{number}.png", scene(number, 84, 116))
        np.save(f"depths/{number}.npy", np.linspace(1, 4, 84 * 116).reshape(84, 116))
    folders = ("dataroot_gt=images", "dataroot_depth=depths", "num_worker_per_gpu=0")
    settings = [f"datasets:{key}:{x}" for key in ("train", "val") for x in folders]
    settings += ["datasets:train:split=first_2", "datasets:val:split=last_1", "datasets:val_2=~", "num_gpu=0"]
    settings += ["datasets:train:iters=[1, 1, 1, 1]", "datasets:train:gt_sizes=[8, [16, 24], [32, 48], [64, 96]]"]
    settings += ["network_g:width=8", "network_g:num_rmb=0", "train:total_iter=4", "train:warmup_iter=-1"]
    train(opt=SHIPPED / "train_casdyf_its_quick.yml", base=settings)
    saved = load("experiments/casdyf_its_quick/models/net_g_best.pth")["params"]
    assert saved["encoders.0.global_fusion.norm.num_batches_tracked"] == 1
    assert saved["heads.0.weight"].any()
