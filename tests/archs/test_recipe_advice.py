"""What a rival's option file advises for several GPUs keeps its authors' batch."""

import re

import pytest

from casdyf_basicsr.config import SHIPPED, read_options


@pytest.mark.parametrize("rival", ["gunet", "mbtaylorformer"])
def test_the_advice_for_the_authors_gpus_keeps_the_batch_and_its_parts(rival):
    path = SHIPPED / f"baselines/train_{rival}_its.yml"
    advice = re.search(r"on (\d+), set batch_size_per_gpu: (\d+) and micro_batches: (\d+)", path.read_text())
    assert advice, "it must give the batch too"
    gpus, batch, parts = map(int, advice.groups())
    options = read_options(path)
    assert gpus * batch == options["datasets"]["train"]["batch_size_per_gpu"]
    assert gpus * parts == options["train"]["micro_batches"]
