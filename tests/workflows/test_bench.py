import json
from pathlib import Path

import pytest
from support import casdyf


@pytest.mark.slow
def test_bench_reports_both_paths():
    arguments = "--width", 8, "--repeats", 1, "--json", "bench.json", "--device", "cpu"
    output = casdyf("bench", "train:2x16x16", "infer:9x9", *arguments).stdout
    results = json.loads(Path("bench.json").read_text())
    assert results["hardware"] in output
    for timings in results["cases"].values():
        assert f"{timings['baseline']['milliseconds'] / timings['ours']['milliseconds']:.2f}×" in output
