"""The things that are timed."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ... import ops
from ...archs import CasDyFNet
from ...archs.casdyf.plain import PlainCasDyFNet
from ...config import SHIPPED, check_options, read_options
from ...inference import Restorer
from ...losses import MultiScaleFrequencyLoss
from ...models import DehazeModel
from ...utils.allocator import reuse_freed_memory
from ...utils.errors import CasdyfError
from ..costs import Timing, time_calls

BASELINE, AUTOCAST, OURS, FAST_GPU = "baseline", "baseline + autocast", "ours", "ours + fast GPU path"


@dataclass(frozen=True)
class Case:
    training: bool
    shape: tuple[int, int, int, int]

    @classmethod
    def parse(cls, text: str) -> "Case":
        if not re.fullmatch(r"(train:[1-9]\d*x|infer:)[1-9]\d*x[1-9]\d*", text):
            raise CasdyfError(
                f"Unknown case {text!r}: expected train:BATCHxHEIGHTxWIDTH, infer:HEIGHTxWIDTH or loader."
            )
        batch, height, width = [1, *map(int, re.findall(r"\d+", text))][-3:]
        if text.startswith("train") and (batch < 2 or height % 4 or width % 4 or min(height, width) < 8):
            raise CasdyfError(f"{text}: training takes a batch of 2 or more, and sides that are multiples of 4.")
        return cls(text.startswith("train"), (batch, 3, height, width))


def time_cases(
    contender: str, cases: list[Case], device: torch.device, width: int, repeats: int
) -> list[Timing | None]:
    """None stands for "out of memory"."""
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    os.environ[ops.FAST_GPU_VARIABLE] = str(int(contender == FAST_GPU))
    contender = OURS if contender == FAST_GPU else contender
    timings: list[Timing | None] = []
    for case in cases:
        # BasicSR and the authors both tune cuDNN for training. `casdyf dehaze` doesn't, since sizes vary.
        torch.backends.cudnn.benchmark = case.training or contender != OURS
        torch.manual_seed(0)
        if contender == OURS and device.type == "cpu":
            reuse_freed_memory(case.training)
        try:
            timings.append(time_calls(_call(contender, case, device, width), device, repeats))
        except (torch.OutOfMemoryError, CasdyfError):
            timings.append(None)
    return timings


def _call(contender: str, case: Case, device: torch.device, width: int) -> Callable[[], object]:
    clear = torch.rand(case.shape, pin_memory=device.type == "cuda")
    hazy = torch.rand(case.shape, pin_memory=device.type == "cuda").lerp_(clear, 0.5)
    if contender == OURS and case.training:
        return _our_step(hazy, clear, device, width)
    network = CasDyFNet(width=width).train(case.training)
    if contender == OURS:
        restorer = Restorer(network.to(device))
        return lambda: restorer(hazy.to(device))
    plain = PlainCasDyFNet(network).to(device)
    if case.training:
        return baseline_step(plain, hazy, clear, contender == AUTOCAST)

    def infer() -> None:
        with torch.no_grad(), torch.autocast(device.type, torch.float16, enabled=contender == AUTOCAST):
            plain(hazy.to(device)).clamp(0, 1)

    return infer


def baseline_step(network: torch.nn.Module, hazy: Tensor, clear: Tensor, autocast: bool) -> Callable[[], object]:
    device = next(network.parameters()).device
    optimizer, loss_of = torch.optim.Adam(network.parameters(), 4e-4), MultiScaleFrequencyLoss()
    # A scale that no step overflows, since GradScaler would skip Adam's work.
    scaler = torch.amp.GradScaler(device.type, init_scale=16, enabled=autocast)

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.float16, enabled=autocast):
            outputs = network(hazy.to(device))
        loss = loss_of(outputs, clear.to(device))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.001)
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    return step


def _our_step(hazy: Tensor, clear: Tensor, device: torch.device, width: int) -> Callable[[], object]:
    options = check_options(read_options(SHIPPED / "train_casdyf_its.yml", [f"network_g:width={width}"]), True)
    model = DehazeModel(options | {"num_gpu": int(device.type == "cuda"), "is_train": True})

    def step() -> None:
        number = model.steps_done + 1
        model.update_learning_rate(number)
        model.feed_data({"lq": hazy, "gt": clear})
        model.optimize_parameters(number)

    return step
