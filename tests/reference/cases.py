"""The combinations of networks and settings that Hypothesis draws."""

from dataclasses import dataclass

from hypothesis import strategies as st

from .networks import LAYERS

STEPS = 6
# A large `eps` keeps an optimiser from making a whole step out of a gradient's rounding.
OPTIMISERS = {
    "Adam": {"eps": 1e-4},
    "AdamW": {"eps": 1e-4},
    "SGD": {"momentum": 0.9},
    "RMSprop": {"eps": 1e-3},
    "Adagrad": {"eps": 1e-3},
    "Adadelta": {"eps": 1e-3},
    "Adamax": {"eps": 1e-4},
    "NAdam": {"eps": 1e-4},
    "RAdam": {"eps": 1e-4},
    "ASGD": {},
    "Adafactor": {},
    # Longer sides have covariances of less than full rank here, and rounding chooses their eigenvectors.
    "SOAP": {"eps": 1e-3, "precondition_frequency": 2, "max_precondition_dim": 3},
    "Muon": {"adamw_eps": 1e-4},
    "pytorch_optimizer.ScheduleFreeAdamW": {"eps": 1e-4},
    "schedulefree.AdamWScheduleFree": {"eps": 1e-4},
}


@dataclass(frozen=True)
class Case:
    layers: list[str]
    train: dict
    """The `train` section, without `total_iter` and the losses."""
    stages: dict
    """The keys of `datasets.train` that are lists."""
    critic: list[str] | None
    """The layers of a discriminator."""
    own_method: bool
    """Whether a subclass adds a loss, with a buffer and random numbers of its own."""
    spoilt_step: int | None
    """The step in which the last rank's batch holds a NaN."""
    resumed_at: int


_layers = st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=4)
_rates = st.sampled_from([1e-2, 3e-3, 1e-3])
_final_rates = st.sampled_from([0, 1e-4, 2e-3])
_groups = st.lists(
    st.one_of(
        st.fixed_dictionaries({"params": st.just("stem.weight"), "lr": _rates}),
        st.fixed_dictionaries({"params": st.just("head.bias"), "weight_decay": st.sampled_from([0, 0.3])}),
        st.fixed_dictionaries({"params": st.just("stem.bias"), "frozen": st.just(True)}),
    ),
    unique_by=lambda group: group["params"],
)


@st.composite
def _optimisers(draw):
    kind = draw(st.sampled_from(list(OPTIMISERS)))
    settings = {"type": kind, "lr": draw(_rates), "weight_decay": draw(st.sampled_from([0, 0.1]))}
    return settings | OPTIMISERS[kind] | {"param_groups": draw(_groups) or None}


@st.composite
def _schedules(draw):
    """Return `train.scheduler` and `train.warmup_iter`."""
    cosine = {"type": "CosineAnnealingRestartLR", "eta_min": draw(_final_rates)}
    steps = {"milestones": [3, 5], "gamma": draw(st.sampled_from([0.5, 0.1]))}
    choices = [
        cosine,
        cosine | {"periods": [3, 3], "restart_weights": [1, 0.5]},
        {"type": "MultiStepLR", **steps},
        {"type": "MultiStepRestartLR", **steps, "restarts": [4], "restart_weights": [0.8]},
        {"type": "ConstantThenLinearLR", "eta_min": draw(_final_rates), "decay_share": 0.5},
    ]
    scheduler = draw(st.sampled_from(choices))
    warm_up = -1 if "periods" in scheduler else draw(st.sampled_from([-1, 2, 3]))
    return {"scheduler": scheduler, "warmup_iter": warm_up}


@st.composite
def _stages(draw):
    count = draw(st.integers(1, 3))

    def each(*choices):
        return draw(st.lists(st.sampled_from(choices), min_size=count, max_size=count))

    return {
        "iters": [2] * count,
        "gt_sizes": each(8, 12),
        "mini_batch_sizes": each(2, 4),
        "frozen_batch_norm": each(False, True),
    }


@st.composite
def cases(draw):
    train = {
        "optim_g": draw(_optimisers()),
        **draw(_schedules()),
        "clip_grad_norm": draw(st.sampled_from([None, 0.1])),
        "ema_decay": draw(st.sampled_from([0.5, 0])),
        "micro_batches": draw(st.sampled_from([1, 2])),
        "recompute": draw(st.booleans()),
        "sync_batch_norm": draw(st.booleans()),
    }
    critic = draw(st.none() | _layers)
    if critic:
        train["optim_d"] = draw(_optimisers())
        train["net_d_iters"] = draw(st.integers(1, 3))
        train["net_d_init_iters"] = draw(st.integers(0, 2))
    return Case(
        layers=draw(_layers),
        train=train,
        stages=draw(_stages()),
        critic=critic,
        own_method=draw(st.booleans()),
        spoilt_step=draw(st.none() | st.integers(1, STEPS)),
        resumed_at=draw(st.integers(1, STEPS - 1)),
    )
