"""`casdyf compare` puts all methods on one footing, and refuses mixed-up folders."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from basicsr.metrics import calculate_niqe
from support import CASDYF, casdyf, evaluate, hazed, read_csv, save, scene, shell, tiny_checkpoint

from casdyf_basicsr import dehaze, load_network
from casdyf_basicsr.tools.compare import figure
from casdyf_basicsr.utils.errors import CasdyfError

PHOTOS = [skimage.data.coffee()[top : top + 96, 200:392] for top in (50, 150, 250)]
BLACK = np.zeros_like(PHOTOS[0])


@pytest.fixture(autouse=True)
def _coarse_figure(monkeypatch):
    monkeypatch.setattr(figure, "DPI", 40)


def compare(arguments):
    """The command's output, and its summary by set and name."""
    done = casdyf("compare", "-o", "out", "--device", "cpu", "--overwrite", "--no-costs", *arguments.split())
    assert done.exit_code == 0, done.output
    return done.stdout, {f"{row['set']} {row['name']}".strip(): row for row in read_csv("out/summary.csv")}


def write_set(folder, name="1.png", seed=0):
    save(f"{folder}/hazy/{name}", hazed(scene(seed)))
    save(f"{folder}/clear/{name}", scene(seed))
    return f"--hazy {folder}={folder}/hazy --clear {folder}={folder}/clear"


def test_a_flat_folder_counts_for_two_sets_only_if_each_has_files_of_its_own():
    sets = f"{write_set('A')} {write_set('B', seed=1)}"
    save("flat/1.png", hazed(scene(0), 0.9))
    for sources in ("flat", "x@A=flat y@B=./flat", "flat/{}.png"):
        with pytest.raises(CasdyfError, match=r"flat/1\.png would count as the result of both .*A/hazy.* and .*B/hazy"):
            compare(f"{sets} {sources}")
    assert not Path("out").exists()
    assert list(compare(f"{sets} x@A=flat dcp")[1]) == ["A input", "A x", "A dcp", "B input", "B dcp"]

    save("flat/2.png", hazed(scene(2), 0.9))
    _, rows = compare(f"{write_set('A')} {write_set('C', '2.png', 2)} flat")
    assert min(float(rows[name]["psnr"]) for name in ("A flat", "C flat")) > 24


@pytest.mark.slow
def test_an_8_bit_folder_in_any_set_rounds_every_result_and_a_16_bit_one_none():
    sets = f"{write_set('A')} {write_set('B')}"  # the same image twice
    result = dehaze(load_network(tiny_checkpoint()), np.float32(hazed(scene(0)) / 255))
    save("saved/1.png", np.uint8((result * 255).round()))
    output, rows = compare(f"{sets} tiny.pth saved@A=saved")
    assert rows["A tiny"]["psnr"] == rows["A saved"]["psnr"] == rows["B tiny"]["psnr"]
    assert "all were rounded to 8 bits" in output

    cv2.imwrite("saved/1.png", np.uint16((result[..., ::-1] * 65535).round()))
    output, deep = compare(f"{sets} tiny.pth saved@A=saved")
    assert deep["A tiny"]["psnr"] == compare(f"{sets} tiny.pth")[1]["A tiny"]["psnr"] != rows["A tiny"]["psnr"]
    assert "rounded" not in output


def test_swapped_folders_are_refused_unless_the_user_insists():
    write_set("A")
    with pytest.raises(CasdyfError, match="look swapped: most images in A/clear have more contrast"):
        compare("--hazy A/clear --clear A/hazy dcp")
    assert not Path("out").exists()
    assert list(compare("--hazy A/clear --clear A/hazy dcp --no-check-swapped")[1]) == ["input", "dcp"]


def test_an_image_without_a_niqe_is_left_out_for_every_method():
    hazy = [hazed(photo) for photo in PHOTOS]
    folders = {"hazy": [BLACK, *hazy], "good": [BLACK, *PHOTOS], "fails_once": [BLACK, BLACK, *PHOTOS[1:]]}
    for folder, images in (folders | {"fails": [BLACK] * 4}).items():
        for number, image in enumerate(images):
            save(f"{folder}/{number}.png", image)
    output, rows = compare("--hazy hazy good fails_once fails --show 0")

    for name, images in {"input": hazy, "good": PHOTOS, "fails_once": PHOTOS}.items():
        expected = np.mean([calculate_niqe(image[..., ::-1], 0) for image in images[1:]])
        assert float(rows[name]["niqe"]) == pytest.approx(expected)
    assert (rows["fails_once"]["niqe_difference"], rows["fails"]["niqe"]) == ("0.0", "nan")
    assert "fails_once has no niqe on 2 of 4 images, such as hazy/0.png" in output
    assert "averaged over the other 2" in output
    assert ": 0.png</h3>" not in Path("out/report.html").read_text(encoding="utf-8")


def test_casdyf_test_leaves_a_black_frame_out_of_niqe(log):
    for number, image in enumerate([BLACK, PHOTOS[0]]):
        save(f"datasets/SOTS/indoor/hazy/{number}.png", image)
        save(f"datasets/SOTS/indoor/gt/{number}.png", image)
    evaluate("path:pretrain_network_g=photo", "network_g={type: PhotoNet}", "val:metrics=[niqe]")
    black, photo = read_csv("results/casdyf_its/SOTS-indoor.csv")
    assert black["niqe"] == ""
    assert f"niqe: {float(photo['niqe']):.4f}" in log.text


@pytest.mark.slow
def test_the_commands_that_draw_run_from_a_notebook():
    write_set("A")
    notebook = {"MPLBACKEND": "module://matplotlib_inline.backend_inline", "PYTHONIOENCODING": "cp1252"}
    run = partial(shell, *CASDYF, env=notebook, encoding="cp1252")  # the encoding of a pipe on Windows
    assert "PSNR" in run("compare", "--hazy", "A/hazy", "--clear", "A/clear", "--no-costs", "dcp")
    run("analyze", tiny_checkpoint(), "--image", "A/hazy/1.png")
    for drawn in ("compare/figure.png", "analysis/receptive_field.png"):
        assert cv2.imread(f"results/{drawn}").std() > 10
