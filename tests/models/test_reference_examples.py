"""Cases that a small sample of draws may miss, held to the reference trainer."""

from dataclasses import replace

import pytest
from reference.cases import OPTIMISERS, Case
from reference.comparison import check_on_one_rank
from reference.networks import LAYERS

SIMPLE = Case(
    layers=["tied"],
    train={
        "optim_g": {"type": "AdamW", "lr": 0.01, "weight_decay": 0.1, "eps": 1e-4, "param_groups": None},
        "scheduler": {"type": "CosineAnnealingRestartLR", "eta_min": 0},
        "warmup_iter": -1,
        "clip_grad_norm": None,
        "ema_decay": 0.5,
        "micro_batches": 1,
        "recompute": False,
        "sync_batch_norm": False,
    },
    stages={"iters": [2], "gt_sizes": [8], "mini_batch_sizes": [2], "frozen_batch_norm": [False]},
    critic=None,
    own_method=False,
    spoilt_step=None,
    resumed_at=3,
)


def with_train(**settings):
    return replace(SIMPLE, train=SIMPLE.train | settings)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_with_an_ema_and_a_skipped_step(layer, recompute):
    check_on_one_rank(replace(with_train(recompute=recompute), layers=[layer], spoilt_step=2))


@pytest.mark.parametrize("kind", OPTIMISERS)
def test_each_optimiser(kind):
    optimiser = {"type": kind, "lr": 0.01, "weight_decay": 0.1, "param_groups": None, **OPTIMISERS[kind]}
    check_on_one_rank(with_train(optim_g=optimiser, ema_decay=0))


@pytest.mark.parametrize(
    "schedule", [{"type": "CosineAnnealingRestartLR"}, {"type": "ConstantThenLinearLR", "decay_share": 0.5}]
)
def test_a_group_below_the_final_rate(schedule, log):
    slow_stem = SIMPLE.train["optim_g"] | {"param_groups": [{"params": "stem.weight", "lr": 1e-4}]}
    check_on_one_rank(with_train(optim_g=slow_stem, scheduler=schedule | {"eta_min": 2e-3}))
    assert "that rate stays constant" in log.text
