"""compare, analyze and bench."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from spandrel.architectures.MixDehazeNet import MixDehazeNet
from support import casdyf, evaluate, hazed, read_csv, save, scene, tiny_checkpoint, tiny_network, write_its

from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.archs.casdyf.plain import PlainCasDyFNet
from casdyf_basicsr.images import read_photo
from casdyf_basicsr.inference.dark_channel import dark_channel_prior
from casdyf_basicsr.metrics import calculate_dehaze_psnr
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.workflows.analyze import parts, pictures
from casdyf_basicsr.workflows.compare.measuring import paired_interval
from casdyf_basicsr.workflows.costs import count_macs

SOTS = ["--hazy", "datasets/SOTS/indoor/hazy", "--clear", "datasets/SOTS/indoor/gt", "-o", "out", "--device", "cpu"]
AWKWARD = "=<b>a_1 & 5%$x^$|</b>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_every_kind_of_source_under_the_protocol_of_casdyf_test():
    write_its()
    evaluate(f"path:pretrain_network_g={tiny_checkpoint()}", "val:suffix=FFA")
    tested = read_csv("results/casdyf_its/SOTS-indoor.csv")
    mix = MixDehazeNet(embed_dims=[8, 16, 32, 16, 8], depths=[1] * 5)
    torch.save({"state_dict": {f"module.{name}": x for name, x in mix.state_dict().items()}}, "mix.pth")
    sources = "ours=tiny.pth", "saved=results/casdyf_its/visualization/SOTS-indoor", "mix.pth", "dcp"
    assert casdyf("compare", *SOTS, *sources, "--paper", "sots-indoor").exit_code == 0

    rows = {row["name"]: row for row in read_csv("out/summary.csv")}
    assert list(rows) == ["input", "ours", "saved", "mix", "dcp"]
    assert list(rows["ours"])[:4] == ["name", "psnr", "ssim", "ssim_paper"]
    ours = [row for row in read_csv("out/per_image.csv") if row["name"] == "ours"]
    for metric in ("psnr", "ssim", "ssim_paper"):
        assert [row[metric] for row in ours] == [row[metric] for row in tested]
        assert float(rows["ours"][metric]) == pytest.approx(np.mean([float(row[metric]) for row in tested]))
    assert 0 < abs(float(rows["saved"]["psnr_difference"])) < 0.02
    assert int(rows["mix"]["parameters"]) == sum(x.numel() for x in mix.parameters())
    assert all(float(rows[name][cost]) > 0 for name in ("ours", "mix") for cost in ("gmacs", "latency_ms"))
    page = Page("out/report.html")
    assert {"43.21", "as reported"} < set(page.texts)
    assert all(source.startswith("data:") for source in page.sources)
    with pytest.raises(CasdyfError, match="already exists"):
        casdyf("compare", *SOTS, "dcp")


def test_names_stay_text():
    for folder, pixels in {"hazy": hazed(scene(0)), "clear": scene(0), "a=b": hazed(scene(0), 0.9)}.items():
        save(f"{folder}/=1+1 <i>&%.png", pixels)
    Path("compare.yml").write_text("hazy: hazy\nclear: clear\nout: out\nsources: {unused: dcp}\n")
    casdyf("compare", "-opt", "compare.yml", f"{AWKWARD}=a=b", f"{AWKWARD}2=dcp")
    assert read_csv("out/summary.csv")[1]["name"] == f"'{AWKWARD}"
    assert read_csv("out/per_image.csv")[0]["image"] == "'=1+1 <i>&%.png"
    page = Page("out/report.html")
    assert {AWKWARD, "Best: =1+1 <i>&%.png"} < set(page.texts)
    assert not {"b", "i"} & page.tags
    assert (
        r"=\textless{}b\textgreater{}a\_1 \& 5\%\$x\textasciicircum{}\$\textbar{}" in Path("out/table.tex").read_text()
    )
    assert r"| =\<b\>a\_1 \& 5%\$x^\$\|\</b\> |" in Path("out/table.md").read_text()


def test_a_source_that_lacks_an_image_or_resized_one_is_an_error():
    write_its()
    shutil.copytree("datasets/SOTS/indoor/hazy", "theirs")
    Path("theirs/1401_1.png").unlink()
    with pytest.raises(CasdyfError, match=r"1401_1\.png has no partner in theirs"):
        casdyf("compare", *SOTS, "theirs")
    save("theirs/1401_1.png", scene(0, 8, 8))
    with pytest.raises(CasdyfError, match=r"theirs/1401_1\.png is 8×8"):
        casdyf("compare", *SOTS, "theirs")
    assert not Path("out").exists()


def test_the_interval_is_the_textbook_one_and_counts_scenes_not_images():
    differences = np.random.default_rng(0).normal(1, 2, 100)
    low, high = paired_interval(differences, range(100))
    margin = 1.96 * differences.std() / 10
    assert (low, high) == pytest.approx((differences.mean() - margin, differences.mean() + margin), abs=0.02)
    assert paired_interval(differences.repeat(10), np.arange(100).repeat(10)) == pytest.approx((low, high))


def test_the_dark_channel_prior_removes_haze():
    clear = skimage.data.coffee()
    hazy = (hazed(clear) / 255).astype(np.float32)
    assert calculate_dehaze_psnr(dark_channel_prior(hazy), clear) > calculate_dehaze_psnr(hazy, clear) + 6


def test_analyze_draws_three_figures_and_explains_the_papers_count():
    output = casdyf("analyze", tiny_checkpoint(), "--image", save("a.png", scene(0, 40, 48)), "-o", "out").stdout
    assert "40.55" in output
    for name in ("receptive_field", "frequency_response", "branches"):
        assert read_photo(Path(f"out/{name}.png")).colour.std() > 10


def test_macs_are_the_known_count_and_the_parts_add_up():
    network = CasDyFNet().eval()
    plain = PlainCasDyFNet(network)
    assert count_macs(plain)["Global"] / 1e9 == pytest.approx(37.10, abs=0.005)
    *rows, total = parts.table(network)
    assert total[:2] == ["total", "6,228,179"]
    assert all(float(row[2]) > 1 for row in rows)
    assert sum(int(row[1].replace(",", "")) for row in rows) == 6_228_179


def test_receptive_field_of_a_dilated_convolution_is_its_nine_taps():
    field = pictures.receptive_field(torch.nn.Conv2d(3, 3, 3, padding=5, dilation=5), [torch.rand(3, 50, 50)])
    offsets = np.argwhere(field) - pictures.FIELD_SIDE // 2
    assert offsets.tolist() == [[row, column] for row in (-5, 0, 5) for column in (-5, 0, 5)]
    assert pictures.receptive_field(tiny_network(), [torch.rand(3, 50, 50)]).min() > 0  # it pools over everything


def test_dilation_repeats_the_frequency_response():
    response = pictures.frequency_response(np.full((3, 3), 1 / 9), 3)
    assert response[48, 48] == pytest.approx(1)
    np.testing.assert_allclose(response, np.roll(response, 32, 0), atol=1e-12)


def test_bench_reports_both_paths():
    arguments = "--width", 8, "--repeats", 1, "--json", "bench.json", "--device", "cpu"
    output = casdyf("bench", "train:2x16x16", "infer:9x9", *arguments).stdout
    results = json.loads(Path("bench.json").read_text())
    assert results["hardware"] in output
    for timings in results["cases"].values():
        assert f"{timings['baseline']['milliseconds'] / timings['ours']['milliseconds']:.2f}×" in output
