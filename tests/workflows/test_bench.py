"""`casdyf bench` runs. Its times are not judged here."""

import json
from pathlib import Path

import pytest
import torch
from support import casdyf

from casdyf_basicsr.workflows.bench.cases import Case, time_cases


@pytest.mark.slow
def test_the_command_reports_both_paths():
    arguments = "--width", 8, "--repeats", 1, "--json", "bench.json", "--device", "cpu"
    output = casdyf("bench", "train:2x16x16", "--only", "baseline", "--only", "ours", *arguments).stdout
    timings = json.loads(Path("bench.json").read_text())["cases"]["train:2x16x16"]
    assert list(timings) == ["baseline", "ours"]
    assert f"{timings['baseline']['milliseconds'] / timings['ours']['milliseconds']:.2f}×" in output


@pytest.mark.slow
@pytest.mark.parametrize("contender", ["baseline", "ours", "ConvIR-B", "matrix product"])
def test_each_path_restores_an_odd_size(contender):
    (timing,) = time_cases(contender, [Case.parse("infer:19x21")], torch.device("cpu"), width=8, repeats=1)
    assert timing.milliseconds > 0
