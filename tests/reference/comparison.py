"""Comparing our run of a case with the reference's, on one rank or two."""

import math
import multiprocessing
import traceback
from contextlib import chdir
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from support import assert_identical, load, read_csv
from torch import distributed

from . import ours, plain
from .cases import STEPS


def check(case):
    """Train `case` unbroken, resumed and with the reference, in the working directory. All three must agree."""
    batches = ours.train(case, "unbroken")
    _wait_for_the_files()
    ours.train(case, "resumed", f"experiments/unbroken/training_states/{case.resumed_at}.state")
    _wait_for_the_files()
    trained, ema = plain.train(case, batches)
    first = plain.Losses(case).networks

    saved = _saved("unbroken", first)
    for name, network in trained.networks.items():
        _assert_agree(f"net_{name}", saved[name]["params"], network, first[name], case)
    if ema is not None:
        _assert_agree("the EMA", saved["g"]["params_ema"], ema, first["g"], case)
    if case.own_method:
        torch.testing.assert_close(saved["own"]["brightness"], trained.brightness, msg="the model's buffer differs")
    logged = float(read_csv("experiments/unbroken/progress.csv")[-1]["value"])
    expected = _psnr(trained.networks["g"] if ema is None else ema)
    assert math.isclose(logged, expected, abs_tol=_tolerance(case)), f"the score is {logged}, not {expected}"
    try:
        assert_identical(_saved("resumed", first), saved)
    except AssertionError as error:
        raise AssertionError(f"the resumed run differs: {error}") from None


def _wait_for_the_files():
    if distributed.is_initialized():
        distributed.barrier()


def _saved(run, names):
    saved = {"own": load(Path("experiments", run, f"training_states/{STEPS}.state")).get("buffers", {})}
    for name in names:
        checkpoint = load(Path("experiments", run, f"models/net_{name}_latest.pth"))
        saved[name] = {key: value for key, value in checkpoint.items() if key in ("params", "params_ema")}
    return saved


def _assert_agree(what, weights, expected, first, case):
    """Each tensor's error must be a small share of how far the training moved it."""
    assert weights.keys() == expected.state_dict().keys()
    for name, tensor in expected.state_dict().items():
        error = (weights[name] - tensor).double().norm()
        moved = (tensor - first.state_dict()[name]).double().norm()
        rounding = 1e-6 * (1 + tensor.double().norm())
        assert error <= _tolerance(case) * moved + rounding, f"{what}: {name} is off by {error:.2g} of {moved:.2g}"


def _tolerance(case):
    """Muon computes in bfloat16, where the last bit of a gradient can change the update by a hundredth."""
    uses_muon = any(case.train.get(key, {}).get("type") == "Muon" for key in ("optim_g", "optim_d"))
    return 0.1 if uses_muon else 0.003


@torch.no_grad()
def _psnr(network):
    pair = ours.NoisePairs({"gt_size": 8})[0]
    return -10 * (network(pair["lq"][None]).clamp(0, 1) - pair["gt"]).square().mean().log10().item()


def check_on_one_rank(case):
    with TemporaryDirectory() as folder, chdir(folder):
        check(case)


class TwoRanks:
    """Two processes that check one case after another, since starting them takes far longer than a case."""

    def __init__(self):
        self._pipes = []
        self._processes = []

    def check(self, case):
        with TemporaryDirectory() as folder:
            if not self._processes:
                self._start(Path(folder, "meeting"))
            for pipe in self._pipes:
                pipe.send((case, folder))
            failures = [pipe.recv() for pipe in self._pipes]
        if any(failures):
            self.close()  # a rank may have left an exchange half done
            raise AssertionError("\n".join(filter(None, failures)))

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._pipes = []
        self._processes = []

    def _start(self, meeting):
        context = multiprocessing.get_context("forkserver")
        for rank in range(2):
            near, far = context.Pipe()
            self._pipes.append(near)
            self._processes.append(context.Process(target=_serve, args=(rank, meeting, far), daemon=True))
            self._processes[-1].start()


def _serve(rank, meeting, pipe):
    distributed.init_process_group("gloo", f"file://{meeting}", timedelta(minutes=2), world_size=2, rank=rank)
    while True:
        case, folder = pipe.recv()
        try:
            with chdir(folder):
                check(case)
            pipe.send(None)
        except Exception:
            pipe.send(traceback.format_exc())
