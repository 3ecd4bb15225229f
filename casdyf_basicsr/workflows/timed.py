"""`casdyf train --minutes`: scaling a run's steps and stages to a time."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..config import check_options, read_options
from ..data.stages import stages_of, training_sets
from ..host.entry_points import run_pipeline
from ..host.launch import gpus_per_process
from ..host.parsing import parse_arguments
from ..runs.experiment import last_options
from ..runs.files import RunFiles
from ..runs.progress import read_progress
from ..utils.errors import CasdyfError

_TIMED_STEPS = {"cpu": 3, "gpu": 20}  # of each stage, after as many to warm up


def train_for(minutes: float, arguments: Sequence[str]) -> None:
    """Train for about `minutes`, not counting validation. A run that is resumed keeps the steps that it began with."""
    args = parse_arguments(arguments)
    options = check_options(read_options(Path(args.opt), args.force_yml), is_train=True)
    if args.launcher != "none" or len(training_sets(options["datasets"])) > 1 or "cuda_graph" not in options["train"]:
        raise CasdyfError("--minutes needs DehazeModel, one training set and one rank. Set train.total_iter instead.")
    files = RunFiles(Path(options["path"]["experiments_root"], options["name"]))
    if files.saved_steps() and not args.start_over:
        settings = _scaled(last_options(files.root), 1)
    else:
        factor = 60 * minutes / _seconds_needed(options, args.opt, args.force_yml)
        settings = _scaled(options, factor)
        print(f"For {minutes:g} minutes: --force_yml {' '.join(settings)}", flush=True)
    run_pipeline([*arguments, "--force_yml", *settings], is_train=True)


def _scaled(options: dict[str, Any], factor: float) -> list[str]:
    def steps(count: int) -> int:
        return max(round(count * factor), 1)

    total, iters = steps(options["train"]["total_iter"]), options["datasets"]["train"]["iters"]
    settings = [f"train:total_iter={total}", f"train:warmup_iter={min(options['train']['warmup_iter'], total - 1)}"]
    settings += [f"datasets:train:iters=[{','.join(str(steps(count)) for count in iters)}]"] if iters else []
    return settings + ([f"val:val_freq={steps(options['val']['val_freq'])}"] if options["val"] else [])


def _seconds_needed(options: dict[str, Any], file: str, overrides: Sequence[str]) -> float:
    """Time a few steps of each stage, in a run that is thrown away."""
    if (schedule := options["train"]["scheduler"])["periods"] or schedule["milestones"]:
        raise CasdyfError("--minutes needs a schedule that follows total_iter, with no periods or milestones.")
    total, firsts = options["train"]["total_iter"], [x.first_step for x in stages_of(options["datasets"]["train"])]
    timed = _TIMED_STEPS["gpu" if gpus_per_process(options["num_gpu"], "none") else "cpu"]
    trial = [f"train:total_iter={2 * timed * len(firsts)}", "train:warmup_iter=-1", "val=~", "path:resume_state=~"]
    trial += [f"logger={{save_checkpoint_freq: {timed}, keep_checkpoints: 2, use_tb_logger: false}}", "name=.timing"]
    trial += [f"datasets:train:iters={[2 * timed] * len(firsts)}"] if options["datasets"]["train"]["iters"] else []
    with TemporaryDirectory() as folder:
        run_pipeline(["-opt", file, "--force_yml", *overrides, *trial, f"path:experiments_root={folder}"], True)
        at = {point.step: point.seconds for point in read_progress(Path(folder, ".timing"))}
    lengths = [max(min(end, total + 1) - first, 0) for first, end in zip(firsts, [*firsts[1:], total + 1], strict=True)]
    ends = range(2 * timed, max(at) + 1, 2 * timed)
    return sum(length * (at[end] - at[end - timed]) / timed for length, end in zip(lengths, ends, strict=True))
