"""BasicSR's `parse_options` for our runs: the same arguments and keys, checked before anything is created."""

import argparse
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..models.options import Options
from ..utils import ranks
from ..utils.errors import CasdyfError
from .launch import gpus_per_process, join_processes

# A model of the user's own may have any top-level key. These would be lost, or would take a flag's place.
_SET_AT_THE_START = ("auto_resume", "dist", "is_train", "rank", "root_path", "world_size")


class _Once(argparse.Action):
    """Stores a value, and refuses a second one. argparse would keep the last."""

    is_given = False

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, spelling: Any = None) -> None:
        if self.is_given:
            raise CasdyfError(f"{spelling} is given more than once: {getattr(namespace, self.dest)}, and {value}.")
        self.is_given = True
        setattr(namespace, self.dest, value)


def parse_arguments(arguments: Sequence[str] | None = None, is_train: bool = True) -> argparse.Namespace:
    """Parse the command line of a training or a test, and refuse any flag that could have no effect."""
    parser = argparse.ArgumentParser(epilog="`casdyf train` also takes --minutes N, which scales a run to that time.")
    parser.add_argument("-opt", action=_Once, required=True, help="The option file.")
    parser.add_argument("--launcher", action=_Once, choices=["none", "pytorch", "slurm"], default="none")
    parser.add_argument("--auto_resume", action="store_true", help="Continue from the run's newest checkpoint.")
    parser.add_argument("--start_over", action="store_true", help="Move an earlier run of this name aside.")
    parser.add_argument("--debug", action="store_true", help="Log every step; validate and save every 8.")
    parser.add_argument("--local_rank", "--local-rank", action=_Once, type=int, help="A launcher passes this.")
    parser.add_argument("--force_yml", nargs="+", action="extend", default=[], help="Such as train:total_iter=1000.")
    args = parser.parse_args(arguments)
    if not is_train and (args.auto_resume or args.start_over):
        raise CasdyfError("--auto_resume and --start_over are for training. A test always starts anew.")
    if args.auto_resume and args.start_over:
        raise CasdyfError("--auto_resume continues a run, and --start_over moves it aside. Pass only one of them.")
    if args.local_rank is not None and str(args.local_rank) != os.environ.get("LOCAL_RANK", "0"):
        raise CasdyfError(
            f"--local_rank {args.local_rank} is not the LOCAL_RANK that a launcher gave this process. Leave it out. "
            "To choose a GPU, set CUDA_VISIBLE_DEVICES."
        )
    return args


def run_name(options: Options, args: argparse.Namespace) -> str:
    """Return the name of the run's folder."""
    return f"debug_{options.name}" if args.debug and not options.name.startswith("debug") else options.name


def runtime_options(given: Options, args: argparse.Namespace, is_train: bool) -> tuple[dict[str, Any], Options]:
    """Return BasicSR's dict, with what its loops expect beyond the file, and the same options as a typed object.

    This starts the process group, so that the ranks can agree on the seed.
    """
    for key in _SET_AT_THE_START:
        if key in (given.model_extra or {}):
            remedy = "Remove it, and pass --auto_resume to resume" if key == "auto_resume" else "Remove or rename it"
            raise CasdyfError(f"{args.opt}: BasicSR sets {key} itself, so it is no key of an option file. {remedy}.")
    options = given.model_copy(deep=True)
    options.name = run_name(given, args)
    options.num_gpu = gpus_per_process(given.num_gpu, args.launcher)
    is_distributed = args.launcher != "none"
    if is_distributed:
        join_processes(args.launcher, bool(options.num_gpu), options.dist_params)
    if options.manual_seed is None:
        options.manual_seed = ranks.gather(secrets.randbelow(2**31))[0]

    opt = options.as_dict()
    opt["datasets"] = {key: settings.as_basicsr() for key, settings in options.datasets.items()}
    opt |= {"dist": is_distributed, "rank": ranks.rank(), "world_size": ranks.world_size(), "is_train": is_train}
    _place_under_working_directory(opt)
    state = opt["path"].get("resume_state")
    if args.start_over and state and Path(state).resolve().parent == Path(opt["path"]["training_states"]).resolve():
        raise CasdyfError(f"--start_over moves a run aside, and path.resume_state continues it from {state}. Drop one.")
    return opt, options


def shorten_intervals(opt: dict[str, Any]) -> None:
    """Do what --debug asks for. BasicSR also does this to any run with "debug" in its name."""
    opt["logger"] |= {"print_freq": 1, "save_checkpoint_freq": 8}
    if opt.get("val"):
        opt["val"]["val_freq"] = 8


def _place_under_working_directory(opt: dict[str, Any]) -> None:
    """BasicSR's PyPI release writes into site-packages."""
    paths = opt["path"]
    parents = {kind: paths.pop(f"{kind}_root", None) or kind for kind in ("experiments", "results")}
    kind = "experiments" if opt["is_train"] else "results"
    root = Path(parents[kind], opt["name"]).absolute()
    paths |= {f"{kind}_root": str(root), "log": str(root), "visualization": str(root / "visualization")}
    if opt["is_train"]:
        paths |= {"models": str(root / "models"), "training_states": str(root / "training_states")}
