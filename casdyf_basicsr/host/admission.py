"""Whether a run is ours, and the checks of its options, data, losses and weights before any file is touched."""

import argparse
import logging
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from ..archs import adapt
from ..config import check_options, read_options
from ..config.batches import batch_faults
from ..config.schema import DATASET_SETTINGS, import_custom_section
from ..data.likeness import shared_scenes
from ..data.stages import training_sets
from ..losses import build_objective
from ..models import DehazeModel
from ..models.adversarial import try_crops
from ..models.optimizers import Optimizer
from ..models.starting import starting_network
from ..runs.experiment import Options, places
from ..runs.files import on_first_rank
from ..runs.settings import network_names, train_settings
from ..utils.errors import CasdyfError, Faults
from ..utils.registries import lookup
from ..weights import read_checkpoint
from .launch import gpus_per_process
from .registration import our_names

logger = logging.getLogger("basicsr")


def our_options(args: argparse.Namespace, is_train: bool) -> Options | None:
    """Return the checked options, or None if they use none of our names. All their faults are raised together."""
    options = read_options(Path(args.opt), args.force_yml)
    faults = Faults()
    with faults.noted():
        import_custom_section(options)  # first, as it may bring a subclass of ours or take one of our names
    if not faults.found and not _uses_any(options, our_names()):
        return None
    with faults.noted():
        checked = check_options(options, is_train)
    if faults.found:
        _add_this_machines_faults(options, args.launcher, faults)
    faults.raise_any(args.opt)
    return checked


def _uses_any(options: Any, names: Collection[str]) -> bool:
    if not isinstance(options, dict):
        return False
    named = any(str(options.get(key)) in names for key in ("type", "model_type"))
    return named or any(_uses_any(value, names) for value in options.values())


def _add_this_machines_faults(options: Options, launcher: str, faults: Faults) -> None:
    """Add what would stop the run next, so that one round of edits fixes everything."""
    num_gpu = options.get("num_gpu", "auto")
    if num_gpu == "auto" or isinstance(num_gpu, int):
        with faults.noted():
            gpus_per_process(num_gpu, launcher)
    sets = options.get("datasets")
    for name, section in sets.items() if isinstance(sets, dict) else ():
        if isinstance(section, dict) and str(section.get("type")) in DATASET_SETTINGS:
            for key, root in section.items():
                is_place = str(key).startswith(("dataroot", "meta_info")) and isinstance(root, str)
                if is_place and not Path(root).expanduser().exists():
                    faults.add(f"datasets.{name}.{key}: {root} does not exist")


def try_model(opt: Options, faults: Faults) -> None:
    """Build the networks, the optimisers and the losses, without logging."""
    level, model = logger.level, lookup("MODEL", opt["model_type"], "model_type")
    logger.setLevel(logging.ERROR)
    try:
        with faults.noted():
            if issubclass(model, DehazeModel):
                _try_training(opt, model, faults) if opt["is_train"] else starting_network(opt)
            elif path := opt["path"].get("pretrain_network_g"):
                read_checkpoint(path, opt["path"].get("param_key_g"))
    finally:
        logger.setLevel(level)


def _try_training(opt: Options, model: type[DehazeModel], faults: Faults) -> None:
    settings = train_settings(model.Settings, opt)
    for name in network_names(opt):
        with faults.noted():
            network, section = starting_network(opt, name)
            network.to("cuda" if opt["num_gpu"] else "cpu")
            if name == "g":  # only the weights may tell which network it is
                faults.add(*batch_faults(opt["datasets"], opt["train"], section["type"], adapt(network).contract))
            if name in settings.optimizers:
                Optimizer(network, settings.optimizers[name], f"train.optim_{name}")
            for data in training_sets(opt["datasets"]).values() if name == "d" and settings.adversarial else ():
                try_crops(network, data)
    build_objective(settings.losses, settings.adversarial)


def refuse_inputs_within(root: Path, opt: Options) -> None:
    files = [value for key, value in opt["path"].items() if key.startswith(("pretrain_network", "resume_state"))]
    for path in (*files, *(place for section in opt["datasets"].values() for place in places(section))):
        if isinstance(path, str) and Path(path).exists() and Path(path).resolve().is_relative_to(root.resolve()):
            raise CasdyfError(f"{path} lies in {root}, which a new run moves aside. Choose another name.")


def leave_out_test_scenes(opt: Options, datasets: dict[str, Any], key: str) -> bool:
    """Drop from the training set `key` what a set in `test_sets` shows too. Return whether there was any such scene."""
    training, whole = datasets[key], len(datasets[key])
    if not hasattr(training, "leave_out") or training.settings.keep_test_scenes:
        return False
    named = {section["name"]: datasets[at] for at, section in opt["datasets"].items() if section["phase"] != "train"}
    tests = {name: x for name, x in named.items() if name in opt["test_sets"] and hasattr(x, "leave_out")}
    if opt["test_sets"] and not tests:
        logger.info("None of test_sets is among the validation sets, so no test scene is left out of training.")
    remedy = f"To train on them, set datasets.{key}.keep_test_scenes: true."
    for name, dataset in tests.items():
        scenes, before = on_first_rank(partial(shared_scenes, training, dataset)), len(training)
        training.leave_out(scenes)
        if not len(training):
            raise CasdyfError(f"Every training scene is also in the test set {name}. {remedy}")
        left_out = f"{len(scenes)} scenes ({before - len(training)} of {before} images)"
        logger.info(f"Left out of training: {left_out} that {name} has too. {remedy if scenes else ''}".strip())
    return len(training) < whole
