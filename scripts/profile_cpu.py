"""Where the CPU's time goes, by kind of operation.

python scripts/profile_cpu.py CASE [SETTING=NUMBER ...], such as: train:8x64x64 width=8 num_rmb=1
"""

import sys
from collections import Counter
from collections.abc import Callable
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile

from casdyf_basicsr import accelerate, dehaze
from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.losses import MultiScaleFrequencyLoss
from casdyf_basicsr.tools.bench.cases import Case
from casdyf_basicsr.tools.costs import time_calls
from casdyf_basicsr.utils.allocator import reuse_freed_memory

REPEATS = 7
PRODUCTS = "Convolutions and matrix products"
GELU = "GELU"
OTHERS = "Other operations"


def prepare(case: Case, network: CasDyFNet) -> Callable[[], object]:
    """Return a call of `dehaze`, or of a training step's forward and backward pass."""
    hazy, clear = torch.rand(2, *case.shape)
    if not case.training:
        network.eval()
        return lambda: dehaze(network, hazy)
    reuse_freed_memory(training=True)
    network = accelerate(network)
    return lambda: torch.autograd.grad(MultiScaleFrequencyLoss()(network(hazy), clear), list(network.parameters()))


def kind_of(operation: str) -> str:
    if any(word in operation for word in ("conv", "mm", "matmul", "linear", "einsum")):
        return PRODUCTS
    return GELU if "gelu" in operation else OTHERS


def by_kind(call: Callable[[], object]) -> tuple[Counter[str], Counter[str]]:
    """Return the microseconds and the calls of each kind. An operation's time includes those that it calls."""
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        call()
    times = Counter[str]()
    calls = Counter[str]()
    for event in profiler.events() or []:
        if event.name.startswith("aten::") and not (event.cpu_parent and event.cpu_parent.name.startswith("aten::")):
            kind = kind_of(event.name)
            times[kind] += event.cpu_time_total
            calls[kind] += 1
    return times, calls


def main(case: str, *settings: str) -> None:
    network = CasDyFNet(**{key: int(value) for key, value in (setting.split("=") for setting in settings)})
    call = prepare(Case.parse(case), network)
    whole = time_calls(call, torch.device("cpu"), REPEATS).milliseconds / 1000
    times, calls = zip(*(by_kind(call) for _ in range(REPEATS)), strict=True)
    print(f"{whole:6.3f} s  in all, without the profiler")
    for kind in (PRODUCTS, GELU, OTHERS):
        print(f"{median(run[kind] for run in times) / 1e6:6.3f} s  {kind}, in {calls[0][kind]:,} calls")


if __name__ == "__main__":
    main(*sys.argv[1:])
