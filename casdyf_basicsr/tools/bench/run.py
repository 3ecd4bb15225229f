"""Running the cases and laying out the results."""

from dataclasses import asdict
from typing import Any

import torch

from ...utils.allocator import reuse_freed_memory
from ...utils.checked import unknown
from ...utils.errors import CasdyfError, require_extra
from ...utils.progress import track
from ..costs import hardware, in_own_process
from .cases import BASELINE, CONTENDERS, Case, Trial, time_cases
from .loader import time_loader

_GPU_CASES = ["train:8x256x256", "train:2x600x800", "infer:460x620", "infer:1080x1920", "infer:1200x1600", "loader"]
_CPU_CASES = ["train:2x256x256", "infer:460x620", "loader", "photo"]  # the paper's batch needs about 30 GiB
_PAPERS_WIDTH = 32
HEADER = ["Case", "Path", "Median ms", "Speed-up", "Peak GiB", "First calls s"]


def benchmark(
    cases: list[str], device: torch.device, width: int | None, repeats: int | None, only: list[str]
) -> dict[str, Any]:
    """Time the named `cases`, or else the device's usual ones."""
    for path in only:
        if path not in CONTENDERS:
            raise CasdyfError(f"--only: {unknown('path', path, CONTENDERS)}")
    on_gpu = device.type == "cuda"
    names = cases or (_GPU_CASES if on_gpu else _CPU_CASES)
    shapes = {name: Case.parse(name) for name in names if name not in ("loader", "photo")}
    if not shapes and (width or only):
        raise CasdyfError("--width and --only are for the train: and infer: cases.")
    if repeats and set(names) == {"loader"}:
        raise CasdyfError("--repeats is not for the loader, which is always timed on the same number of batches.")
    width = width or _PAPERS_WIDTH
    photo_repeats = repeats or 3
    repeats = repeats or (20 if on_gpu else 3)
    trials = {name: Trial(case, device, width) for name, case in shapes.items()}
    turns = _plan(trials, cases, only, device)
    timings: dict[str, dict[str, Any]] = {name: {} for name in trials}
    for group, path in track(turns, "Timing"):
        measured = in_own_process(time_cases, CONTENDERS[path], [trials[name] for name in group], repeats)
        for name, timing in zip(group, measured, strict=True):
            timings[name][path] = None if timing is None else asdict(timing)
    loader = time_loader() if "loader" in names else {}
    photo = in_own_process(_time_photos, device, photo_repeats) if "photo" in names else {}
    about = {"hardware": hardware(device), "width": width, "repeats": repeats}
    return about | {"cases": timings, "loader_ms": loader, "photo": photo}


def _plan(
    trials: dict[str, Trial], cases: list[str], only: list[str], device: torch.device
) -> list[tuple[list[str], str]]:
    """Return the trials and the path that each process times. Refuse a named case or path that none would time."""
    # A process's own peak can't be reset, so on the CPU each case has a process.
    groups = [list(trials)] if device.type == "cuda" else [[name] for name in trials]
    turns = []
    for group in groups:
        for path in dict.fromkeys(only or CONTENDERS):
            entered = [name for name in group if CONTENDERS[path].runs(trials[name])]
            if entered:
                turns.append((entered, path))
    for path in only:
        if not any(path == timed for _, timed in turns):
            raise CasdyfError(f"--only {path}: that path runs none of these cases on the {device.type} device.")
    for name in cases:
        if name in trials and not any(name in entered for entered, _ in turns):
            raise CasdyfError(f"No path of --only runs {name}.")
    return turns


def _time_photos(device: torch.device, repeats: int) -> dict[str, float]:
    require_extra("Timing video", "video", "av")
    from .photos import time_photos

    reuse_freed_memory()  # as `casdyf dehaze` does
    return time_photos(device, repeats)


def table(results: dict[str, Any]) -> list[list[str]]:
    rows = []
    for name, timings in results["cases"].items():
        for contender, timing in timings.items():
            if timing is None:
                rows.append([name, contender, "out of memory", "", "", ""])
                continue
            baseline = timings.get(BASELINE)
            ratio = f"{baseline['milliseconds'] / timing['milliseconds']:.2f}×" if baseline else ""
            figures = f"{timing['peak_gib']:.2f}", f"{timing['first_calls_seconds']:.1f}"
            rows.append([name, contender, f"{timing['milliseconds']:.1f}", ratio, *figures])
    return rows + [["loader", path, f"{ms:.1f}", "", "", ""] for path, ms in results["loader_ms"].items()]
