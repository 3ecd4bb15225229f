"""Our trainer against one in plain PyTorch, on drawn networks and settings.

CASDYF_TEST_DRAWS sets how many cases are drawn for one rank. Two ranks get a third as many.
"""

import os
from contextlib import closing

import jobs  # noqa: F401  (it has the ranks forked from a process that has the slow imports)
import pytest
from hypothesis import HealthCheck, given, settings
from reference.cases import cases
from reference.comparison import TwoRanks, check_on_one_rank

DRAWS = int(os.environ.get("CASDYF_TEST_DRAWS", 120))
drawing = settings(max_examples=DRAWS, suppress_health_check=list(HealthCheck))


@pytest.mark.slow
@drawing
@given(cases())
def test_one_rank_trains_as_plain_pytorch_does(case):
    check_on_one_rank(case)


@pytest.fixture
def two_ranks():
    with closing(TwoRanks()) as ranks:
        yield ranks


@pytest.mark.slow
@settings(drawing, max_examples=DRAWS // 3)
@given(cases())
def test_two_ranks_train_as_distributed_data_parallel_does(two_ranks, case):
    two_ranks.check(case)
