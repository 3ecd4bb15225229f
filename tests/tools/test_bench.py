"""`casdyf bench` times the work that it names, and reports it truly. Its times are not judged here."""

import json
import sys
from functools import partial
from itertools import accumulate
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from from_scripts import CONTENDERS, SCRIPTS, Yardstick
from support import casdyf, shell
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.flop_counter import FlopCounterMode

from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.fast import ops
from casdyf_basicsr.tools import costs
from casdyf_basicsr.tools.bench import run
from casdyf_basicsr.tools.bench.cases import Case, Trial
from casdyf_basicsr.utils.errors import CasdyfError

CPU = torch.device("cpu")


def prepared(contender, case):
    torch.manual_seed(0)
    return CONTENDERS[contender].prepare(Trial(Case.parse(case), CPU, width=8))


@pytest.mark.slow
@pytest.mark.parametrize(
    "bench",
    [
        lambda *arguments: casdyf("bench", *arguments).stdout,
        partial(shell, sys.executable, SCRIPTS / "bench_network.py"),
    ],
)
def test_the_command_and_the_script_report_both_paths(bench):
    arguments = "--width", 8, "--repeats", 1, "--json", "bench.json", "--device", "cpu"
    output = bench("train:2x16x16", "--only", "baseline", "--only", "ours", *arguments)
    timings = json.loads(Path("bench.json").read_text())["cases"]["train:2x16x16"]
    assert list(timings) == ["baseline", "ours"]
    assert f"{timings['baseline']['milliseconds'] / timings['ours']['milliseconds']:.2f}×" in output


def test_the_time_is_the_median_after_one_untimed_call():
    clock = accumulate([0, 9, 0, 1, 0, 7, 0, 2])
    with patch.object(costs.time, "perf_counter", lambda: next(clock)):
        timing = costs.time_calls(lambda: None, CPU, repeats=3)
    assert (timing.first_calls_seconds, timing.milliseconds) == (9, 2000)


def test_the_table_divides_the_baselines_time_by_each():
    timings = {"baseline": 300, "ours": 120}
    case = {name: {"milliseconds": ms, "peak_gib": 1.5, "first_calls_seconds": 4} for name, ms in timings.items()}
    assert run.table({"cases": {"infer:8x8": case | {"large": None}}, "loader_ms": {}}) == [
        ["infer:8x8", "baseline", "300.0", "1.00×", "1.50", "4.0"],
        ["infer:8x8", "ours", "120.0", "2.50×", "1.50", "4.0"],
        ["infer:8x8", "large", "out of memory", "", "", ""],
    ]


@pytest.mark.slow
def test_each_path_restores_the_same_image_with_the_same_network():
    wanted = prepared("baseline", "infer:19x21")()
    assert wanted.shape == prepared("ConvIR-B", "infer:19x21")().shape == (1, 3, 19, 21)
    for contender in ("ours, not accelerated", "ours"):
        torch.testing.assert_close(prepared(contender, "infer:19x21")(), wanted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("contender", "fused_splits"),
    [("baseline", 0), ("ours, not accelerated", 0), ("ours", 42), ("ours + recompute", 84)],
)
def test_a_training_step_updates_every_weight_once_by_the_path_that_it_names(contender, fused_splits):
    step, updated = prepared(contender, "train:2x16x16"), []

    def count(optimizer, *_):
        updated.append(sum(x.numel() for x in optimizer.param_groups[0]["params"] if x.grad is not None))

    with register_optimizer_step_post_hook(count), patch.object(ops, "split_bands", wraps=ops.split_bands) as splits:
        step()
    assert updated == [sum(x.numel() for x in CasDyFNet(width=8).parameters())]
    assert splits.call_count == fused_splits


@pytest.mark.slow
def test_the_matrix_product_does_the_networks_arithmetic():
    product = prepared("matrix product", "infer:256x256")
    with FlopCounterMode(display=False) as counter:
        product()
    macs = costs.count_macs(CasDyFNet(width=8).eval()).total()
    assert counter.get_total_flops() / 2 == pytest.approx(macs, rel=0.002)


@pytest.mark.slow
def test_the_yardstick_does_the_networks_arithmetic():
    assert costs.count_macs(Yardstick(CasDyFNet().eval())).total() / 1e9 == pytest.approx(37.10, abs=0.005)


@pytest.mark.slow
def test_the_interfaces_benchmark_times_the_named_cases_and_refuses_others():
    cases = "python:accelerate", "python:ssim-small", "python:nothing"
    output = shell(sys.executable, SCRIPTS / "bench_interfaces.py", "--tiny", *cases, succeeds=False)
    rows = [line.split(" | ") for line in output.splitlines() if line.startswith("| `")]
    assert [row[0].strip("| `") for row in rows] == list(cases[:2])
    for _, _, ours, _, floor, ratio in rows:
        ours, floor = (float(x.split()[0]) * (1 if x.endswith("ms") else 1000) for x in (ours, floor))
        assert float(ratio.strip("× |")) == pytest.approx(ours / floor, rel=0.02, abs=0.01)
    assert "No case starts with python:nothing" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train:2x8x8", "--only", "ours", "--only", "ours, no kernels or graphs"], "runs none of these cases"),
        (["train:2x8x8", "infer:8x8", "--only", "ours + recompute"], "No path of --only runs infer:8x8"),
    ],
)
def test_a_path_or_a_case_that_would_not_be_timed_is_refused(arguments, message):
    with pytest.raises(CasdyfError, match=message):
        casdyf("bench", *arguments, "--device", "cpu", "--width", 8, "--repeats", 1)
