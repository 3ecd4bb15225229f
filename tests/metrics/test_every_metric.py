"""What holds for each of our metrics. A new one is found here without being listed."""

import math
import re
import shutil
from pathlib import Path

import pytest
import skimage.data
import torch
from basicsr.metrics import calculate_metric
from basicsr.utils.registry import METRIC_REGISTRY
from support import CASDYF, casdyf, hazed, read_csv, save, shell

from casdyf_basicsr.images import to_tensor
from casdyf_basicsr.metrics import METRICS
from casdyf_basicsr.metrics.choosing import open_metric
from casdyf_basicsr.metrics.registry import BACKENDS, DIRECTIONS, SECTIONS, SHORT_NAMES, ShortName, register_metric
from casdyf_basicsr.metrics.scoring import Sample
from casdyf_basicsr.tools.compare import figure
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.utils.modules import PACKAGE

PAGE = (Path(__file__).parents[2] / "docs/metrics.md").read_text(encoding="utf-8")
ARROWS = {"higher": "↑", "lower": "↓"}
CLEAR = skimage.data.coffee()[100:196, 200:392]
HAZY = hazed(CLEAR)
RESULT = hazed(CLEAR, 0.9)
NAMES = [name for name, section in SECTIONS.items() if section["type"] in {x.__name__ for x in METRICS}]


def has_its_library(name):
    try:
        BACKENDS.get(SECTIONS[name]["type"], lambda: None)()
    except CasdyfError:
        return False
    return True


def test_basicsrs_registry_has_every_function():
    assert all(METRIC_REGISTRY.get(function.__name__) is function for function in METRICS)


def test_the_docs_list_every_short_name_with_its_direction():
    listed = dict(re.findall(r"^\| \[?`(\w+)`\S* ([↑↓]) \|", PAGE, re.MULTILINE))
    assert listed.keys() == SHORT_NAMES.keys()
    for name, section in SECTIONS.items():
        if section["type"] in DIRECTIONS:
            assert listed[name] == ARROWS[DIRECTIONS[section["type"]]]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_scores_basicsrs_bgr_arrays_as_it_does_our_tensors_and_changes_neither(name):
    if not has_its_library(name):
        pytest.skip("needs an extra")
    metric = open_metric(name, {}, "metrics")
    pictures = RESULT, HAZY, CLEAR
    tensors = list(map(to_tensor, pictures))
    score = float(metric.value(Sample(*tensors, "a.png", torch.device("cpu"))))
    assert math.isfinite(score)
    assert all(map(torch.equal, tensors, map(to_tensor, pictures)))

    reference = HAZY if metric.against_input else CLEAR
    arrays = {"img": RESULT[..., ::-1].copy(), "img2": reference[..., ::-1].copy()}
    section = {"type": SECTIONS[name]["type"], **metric.arguments}
    assert calculate_metric(arrays, section) == pytest.approx(score, rel=1e-5)
    assert (arrays["img"][..., ::-1] == RESULT).all()
    assert (arrays["img2"][..., ::-1] == reference).all()


def write_pair():
    save("hazy/1.png", HAZY)
    save("clear/1.png", CLEAR)


@pytest.mark.slow
def test_a_comparison_shows_each_with_its_label_direction_and_decimals(monkeypatch):
    monkeypatch.setattr(figure, "DPI", 20)
    write_pair()
    names = list(filter(has_its_library, NAMES))
    casdyf("compare", "levels", "--hazy=hazy", "--clear=clear", "--no-costs", "-o", "out", "--metrics", ",".join(names))
    header, _, _, row = Path("out/table.md").read_text(encoding="utf-8").splitlines()[:4]
    titles, cells = ([cell.strip() for cell in line.replace("\\", "").split("|")] for line in (header, row))
    shown = dict(zip(titles, cells, strict=True))
    for name in names:
        short_name = SHORT_NAMES[name]
        cell = shown[f"{short_name.label} {ARROWS[DIRECTIONS[SECTIONS[name]['type']]]}"]
        assert short_name.decimals in (None, len(cell.partition(".")[2]))


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(ValueError, match="two metrics have the short name psnr"):
        register_metric(ShortName("psnr", label="Mine"), better="higher")(lambda img: 0)
    with pytest.raises(ValueError, match="two metrics are called"):
        register_metric(better="higher")(METRICS[0])


@pytest.mark.slow
def test_both_examples_of_the_docs_work_as_they_are_written():
    own, in_package = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    Path("my_metrics.py").write_text(own)
    copy = Path("copy", PACKAGE.name).absolute()
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("*.safetensors"))
    (copy / "metrics/absolute_error.py").write_text(in_package)
    write_pair()
    arguments = "levels --hazy hazy --clear clear --no-costs -o out --import my_metrics --metrics mae,darkest"
    shell(*CASDYF, "compare", *arguments.split(), env={"PYTHONPATH": str(copy.parent)})
    unchanged = read_csv("out/summary.csv")[0]
    assert float(unchanged["mae"]) == pytest.approx(abs(HAZY / 255 - CLEAR / 255).mean(), rel=1e-5)
    assert float(unchanged["darkest"]) == pytest.approx(HAZY.mean())
    assert "MAE ↓" in Path("out/table.md").read_text(encoding="utf-8")
