"""`casdyf train --minutes`: scaling all of a run's counts of steps to a time."""

import argparse
import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..config import check_options, read_options
from ..data.settings import LoaderSettings
from ..host.entry_points import run_pipeline
from ..host.launch import gpus_per_process
from ..host.parsing import parse_arguments, run_name
from ..host.pipeline import Run
from ..models.options import DehazeOptions
from ..models.settings import TrainSettings
from ..runs.experiment import StoredOptions, last_options
from ..runs.files import RunFiles
from ..runs.progress import read_progress
from ..utils.errors import CasdyfError, one_line
from ..utils.marks import Mark, keys_marked, marks_of
from ..utils.tables import write_text

MOST_MINUTES = 365 * 24 * 60
PLAN = "minutes.json"
_TIMED_STEPS = {"cpu": 3, "gpu": 20}  # of each stage, after as many to warm up

_TOTAL = "train:total_iter"
_WARM_UP = "train:warmup_iter"
Counts = dict[str, Any]
"""Each a number of steps or a list of them, by its key as --force_yml takes it."""


@dataclass(frozen=True)
class _Plan:
    """How a run was scaled. Its folder keeps this, since timing it again would give other steps."""

    minutes: float
    total_iter: int
    """As the options have it."""
    factor: float


def train_for(minutes: float, arguments: Sequence[str]) -> None:
    """Train for about `minutes`, not counting validation. A run that is resumed is scaled as it was at its start."""
    if not 0 < minutes <= MOST_MINUTES:
        raise CasdyfError(f"--minutes must be above 0 and at most {MOST_MINUTES:,}, which is a year, not {minutes:g}.")
    args = parse_arguments(arguments)
    options = check_options(read_options(Path(args.opt), args.force_yml), is_train=True)
    if args.launcher != "none" or len(options.training_sets) > 1 or not isinstance(options, DehazeOptions):
        raise CasdyfError("--minutes needs DehazeModel, one training set and one rank. Set train.total_iter instead.")
    files = RunFiles(Path(options.path.experiments_root, run_name(options, args)))
    if args.auto_resume and files.saved_steps():
        plan = _plan_to_resume(files.root, minutes, options)
    elif options.path.resume_state:
        raise CasdyfError("--minutes scales a run from its first step, so it does not go with path.resume_state.")
    else:
        plan = _Plan(minutes, options.total_iter, 60 * minutes / _seconds_needed(options, args))

    settings = _as_settings(_scaled(_counts(options.as_dict(), type(options)), plan, type(options)))
    if unknown := _own_whole_numbers(options.training):
        raise CasdyfError(
            f"--minutes can't tell whether {options.model_type}'s {', '.join(unknown)} counts steps. Leave it out, "
            f"multiply any such count by {plan.factor:.4g}, and add: --force_yml {shlex.join(settings)}"
        )
    print(f"For {minutes:g} minutes: --force_yml {shlex.join(settings)}", flush=True)

    class RunThatKeepsItsPlan(Run):
        def save_resolved_options(self, opt_file: str, root: str) -> None:
            super().save_resolved_options(opt_file, root)
            write_text(Path(root, PLAN), json.dumps(asdict(plan)))

    run_pipeline([*arguments, "--force_yml", *settings], is_train=True, run_class=RunThatKeepsItsPlan)


def _plan_to_resume(root: Path, minutes: float, options: DehazeOptions) -> _Plan:
    """Return the plan of the run in `root`. Refuse to resume it with another length, which would be dropped."""
    total = options.total_iter
    remedy = (
        "To go on with it, leave out --minutes and add these settings, in which you may raise total_iter: "
        f"--force_yml {shlex.join(_as_settings(_counts(last_options(root), type(options))))}"
    )
    try:
        plan = _Plan(**json.loads((root / PLAN).read_bytes()))
    except FileNotFoundError:
        raise CasdyfError(f"{root} has no record of having begun with --minutes. {remedy}") from None
    except (OSError, TypeError, ValueError) as error:
        raise CasdyfError(f"Cannot read {root / PLAN}: {one_line(error)}. {remedy}") from error
    if (plan.minutes, plan.total_iter) != (minutes, total):
        raise CasdyfError(
            f"{root} began with --minutes {plan.minutes:g} and train.total_iter: {plan.total_iter}, "
            f"not with {minutes:g} and {total}. {remedy}"
        )
    return plan


def _keys(schema: type[DehazeOptions], mark: Mark) -> list[str]:
    """Return the keys that have `mark`, as --force_yml takes them."""
    in_the_set = [("datasets", "train", *path) for path in keys_marked(LoaderSettings, mark)]
    return [":".join(path) for path in (*keys_marked(schema, mark), *in_the_set)]


def _counts(options: StoredOptions, schema: type[DehazeOptions]) -> Counts:
    """Return the counts that are in use. A warm-up of -1, say, is none."""
    counts = {}
    for key in _keys(schema, Mark.COUNTS_STEPS) + _keys(schema, Mark.COUNTS_STEPS_OF_PARTS):
        value: Any = options
        for part in key.split(":"):
            value = (value or {}).get(part)
        if value and value != -1:
            counts[key] = value
    return counts


def _scaled(counts: Counts, plan: _Plan, schema: type[DehazeOptions]) -> Counts:
    def steps(count: int) -> int:
        return max(round(count * plan.factor), 1) if count else 0

    scaled: Counts = {}
    for key, value in counts.items():
        if key in _keys(schema, Mark.COUNTS_STEPS_OF_PARTS):
            # By their ends, so that parts which added up to total_iter still do.
            ends = [round(end * plan.factor) for end in accumulate(value, initial=0)]
            scaled[key] = [end - start for start, end in pairwise(ends)]
            if 0 in scaled[key]:
                raise CasdyfError(f"--minutes {plan.minutes:g} is too short: it makes {key} {scaled[key]}.")
        else:
            scaled[key] = list(map(steps, value)) if isinstance(value, list) else steps(value)
    if _WARM_UP in scaled:
        scaled[_WARM_UP] = min(scaled[_WARM_UP], scaled[_TOTAL] - 1)
    return scaled


def _as_settings(counts: Counts) -> list[str]:
    return [f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in counts.items()]


def _own_whole_numbers(train: TrainSettings) -> list[str]:
    """Return the keys without a mark that a subclass adds to `train`, and that could be counts of steps."""
    values = train.model_dump(mode="json")
    found = []
    for key, field in type(train).model_fields.items():
        value = values[key]
        numbers = value if isinstance(value, list) else [value]
        is_unknown = key not in TrainSettings.model_fields and not marks_of(field)
        if is_unknown and any(type(number) is int and number > 0 for number in numbers):
            found.append(f"train.{key}")
    return sorted(found)


def _seconds_needed(options: DehazeOptions, args: argparse.Namespace) -> float:
    """Time a few steps of each stage, in a run that is thrown away."""
    data = options.datasets["train"]
    firsts = [stage.first_step for stage in data.stages]
    timed = _TIMED_STEPS["gpu" if gpus_per_process(options.num_gpu, "none") else "cpu"]
    timed += -timed % options.training.net_d_iters  # whole rounds of the discriminator's and the generator's turns
    trial = [
        "name=.timing",
        f"train:total_iter={2 * timed * len(firsts)}",
        "train:warmup_iter=-1",
        "train:net_d_init_iters=0",
        "val=~",
        f"logger={{save_checkpoint_freq: {timed}, keep_checkpoints: 2, use_tb_logger: false}}",
    ]
    if data.iters:
        trial.append(f"datasets:train:iters={[2 * timed] * len(firsts)}")
    with TemporaryDirectory() as folder:
        trial.append(f"path:experiments_root={folder}")
        run_pipeline(["-opt", args.opt, "--force_yml", *args.force_yml, *trial], is_train=True)
        seconds_at = {point.step: point.seconds for point in read_progress(Path(folder, ".timing"))}

    seconds = 0.0
    after_the_run = options.total_iter + 1
    for stage, (first, after) in enumerate(pairwise([*firsts, after_the_run]), 1):
        steps = max(min(after, after_the_run) - first, 0)
        end = 2 * timed * stage
        seconds += steps * (seconds_at[end] - seconds_at[end - timed]) / timed
    return seconds
