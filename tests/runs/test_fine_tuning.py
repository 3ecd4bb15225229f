"""A fine-tune takes its network from its pretrained weights, and must beat them to become the best."""

from support import RUN, TINY_RUN, assert_identical, casdyf, load, read_csv, train
from tiny_runs import QUIET, RESUME, step_of

from casdyf_basicsr import load_network

FROM_INDOOR = [*TINY_RUN, *QUIET, "path:pretrain_network_g=indoor", "train:total_iter=2", "val:val_freq=2"]


def test_indoor_brings_its_own_width():
    train("val=~", base=FROM_INDOOR)
    assert load(RUN / "models/net_g_2.pth")["network"]["width"] == load_network("indoor").settings.width != 32


def test_a_fine_tune_that_only_does_harm_is_seen_and_never_becomes_the_best():
    harmful = [*FROM_INDOOR, "train:optim_g:lr=0.01"]
    train(base=harmful)
    train("train:total_iter=4", base=harmful, flags=RESUME)
    scores = {int(row["step"]): float(row["value"]) for row in read_csv(RUN / "progress.csv") if row["score"]}
    assert list(scores) == [0, 2, 4] and not scores[0] < max(scores[2], scores[4])
    assert step_of("best") == 0
    assert_identical(load(RUN / "models/net_g_best.pth")["params"], load_network("indoor").state_dict())
    assert casdyf("curves", RUN).exit_code == 0
