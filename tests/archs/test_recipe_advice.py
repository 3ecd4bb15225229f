"""What a rival's option file advises for several GPUs keeps its authors' batch."""

import re

import pytest

from casdyf_basicsr.config import SHIPPED, read_options

RECIPES = sorted(SHIPPED.glob("baselines/*.yml"))
DIVIDED = [path for path in RECIPES if read_options(path)["train"].get("micro_batches", 1) > 1]


@pytest.mark.parametrize("path", DIVIDED, ids=lambda path: path.stem)
def test_the_advice_for_the_authors_gpus_keeps_the_batch_and_its_parts(path):
    advice = re.search(r"on (\d+), set batch_size_per_gpu: (\d+) and micro_batches: (\d+)", path.read_text())
    assert advice, "it must give the batch too"
    gpus, batch, parts = map(int, advice.groups())
    options = read_options(path)
    assert gpus * batch == options["datasets"]["train"]["batch_size_per_gpu"]
    assert gpus * parts == options["train"]["micro_batches"]
