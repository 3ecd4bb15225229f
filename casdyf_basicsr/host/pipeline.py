"""Repairs to the steps of BasicSR's `train_pipeline` and `test_pipeline`. Its loops themselves run as they are."""

import argparse
import copy
import logging
import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import basicsr
import yaml
from basicsr.data import build_dataloader, build_dataset
from basicsr.utils import check_resume, make_exp_dirs, set_random_seed

from ..config import check_options, read_options
from ..config.schema import DATASET_SETTINGS
from ..data.stream import Batches, Share, TrainingStream
from ..models.dehaze_model import DehazeModel, starting_network
from ..runs import lock
from ..runs.files import RunFiles, read_state
from ..utils import ranks
from ..utils.allocator import reuse_freed_memory
from ..utils.errors import CasdyfError, report_without_traceback
from ..utils.registries import lookup
from ..utils.tables import write_text
from .parsing import parse_arguments, runtime_options, uses_any
from .stock_models import with_repairs

logger = logging.getLogger("basicsr")
Options = dict[str, Any]


def start(script: dict[str, Any], is_train: bool, our_names: Collection[str]) -> "Run | None":
    """`script` is the namespace of the pipeline that is running. None means that the run is not ours."""
    report_without_traceback()
    args = parse_arguments()
    options = read_options(Path(args.opt), args.force_yml)
    if not uses_any(options, our_names):
        return None
    try:
        options = check_options(options, is_train)
    except CasdyfError as error:
        raise CasdyfError(f"{args.opt}: {error}") from None
    return Run(script, args, options, is_train)


class Run:
    def __init__(self, script: dict[str, Any], args: argparse.Namespace, options: Options, is_train: bool) -> None:
        self.script, self.args, self.options = script, args, options
        self.opt = runtime_options(options, args, is_train)
        self.uses_our_model = issubclass(lookup("MODEL", self.opt["model_type"], "model_type"), DehazeModel)
        self.state: Options | None = None
        self.skipped_checkpoints: list[str] = []
        self.val_loaders: list[Any] = []
        self.tb_logger: Any = None
        self._stock_init_tb_loggers = script.get("init_tb_loggers")

    def repairs(self) -> dict[str, Any]:
        """Each stands in for the script's function of that name."""
        repairs = {
            "load_resume_state": self.resume_from_where_we_save,
            "make_exp_dirs": self.check_before_making_folders,
            "copy_opt_file": self.save_resolved_options,
            "init_tb_loggers": self.keep_tensorboard,
            "create_train_val_dataloader": self.load_to_total_iter,
            "build_model": self.build_model,
        }
        return {name: repair for name, repair in repairs.items() if name in self.script}

    def resume_from_where_we_save(self, opt: Options) -> Options | None:
        """BasicSR looks elsewhere than it saves, needs CUDA to load, and gives up on a cut-off file."""
        opt["root_path"] = str(Path.cwd())
        files, path = RunFiles(opt["path"]["experiments_root"]), None
        if opt["auto_resume"] and ranks.rank() == 0:
            path, self.skipped_checkpoints = files.newest_whole_state()
        path = ranks.gather(path)[0] or opt["path"].get("resume_state")
        if path is None:
            return None

        self.state = state = read_state(Path(path))
        if ("update" in state) != self.uses_our_model:
            raise CasdyfError(
                f"{path} is another model type's state. Start from its checkpoint, as pretrain_network_g."
            )
        if state["iter"] > opt["train"]["total_iter"]:
            raise CasdyfError(
                f"{path} is at step {state['iter']}, past train.total_iter. Raise that to extend the run."
            )
        if self.options["manual_seed"] is None:
            opt["manual_seed"] = state.get("seed", opt["manual_seed"])
        opt["path"] |= {"resume_state": str(path), "pretrain_network_g": None}
        if not self.uses_our_model:
            check_resume(opt, state["iter"])
            opt["path"]["pretrain_network_g"] = str(state["checkpoint"])
        lock.claim(files.root)
        if ranks.rank() == 0:
            for folder in (files.models, files.states):
                folder.mkdir(parents=True, exist_ok=True)
            files.remove_partial_files()
        return state

    def check_before_making_folders(self, opt: Options) -> None:
        """BasicSR moves an earlier run of this name aside before it has looked at the data or the weights."""
        for key, section in opt["datasets"].items():
            if section["type"] in DATASET_SETTINGS:
                try:
                    lookup("DATASET", section["type"], key)(section | {"keep_decoded": False})
                except CasdyfError as error:
                    raise CasdyfError(f"{self.args.opt}: datasets.{key}: {error}") from None
        if self.uses_our_model:
            starting_network(opt)
        root, weights = Path(opt["path"]["log"]), opt["path"].get("pretrain_network_g")
        roots = [value for section in opt["datasets"].values() for key, value in section.items() if "dataroot" in key]
        for needed in (weights, *roots):
            if isinstance(needed, str) and Path(needed).resolve().is_relative_to(root.resolve()):
                raise CasdyfError(f"{needed} lies in {root}, which a new run moves aside. Choose another name.")
        lock.claim(root)
        make_exp_dirs(opt)
        ranks.gather(None)
        if not opt["is_train"]:
            self.save_resolved_options(self.args.opt, str(root))

    def save_resolved_options(self, opt_file: str, root: str) -> None:
        """BasicSR copies the file as typed, without its bases, the defaults or --force_yml."""
        if ranks.rank() == 0:
            resolved = self.options | {"manual_seed": self.opt["manual_seed"]}
            command = " ".join(f"{sys.argv[0]} {shlex.join(sys.argv[1:])}".splitlines())
            text = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
            resumed = f"_from_{self.state['iter']}" if self.state else ""
            write_text(Path(root, f"{Path(opt_file).stem}{resumed}.yml"), f"# {command}\n{text}")

    def keep_tensorboard(self, opt: Options) -> Any:
        assert self._stock_init_tb_loggers is not None
        self.tb_logger = self._stock_init_tb_loggers(opt)
        return self.tb_logger

    def load_to_total_iter(self, opt: Options, _: logging.Logger) -> tuple[Any, ...]:
        """BasicSR stops early, repeats crops, restarts its workers, and replays an epoch on resuming."""
        for key, section in opt["datasets"].items():
            if key != "train":
                self.val_loaders.append(build_dataloader(build_dataset(section), section))
                logger.info(f"Number of val images in {section['name']}: {len(self.val_loaders[-1].dataset)}")
        section, total = opt["datasets"]["train"], int(opt["train"]["total_iter"])
        dataset, share = build_dataset(section), Share(section["batch_size_per_gpu"], opt["rank"], opt["world_size"])
        if len(dataset) == 0:
            raise CasdyfError(f"{self.args.opt}: datasets.train holds no images.")
        state = self.state or {"iter": 0}
        stream = TrainingStream(
            Batches(dataset, share, opt["manual_seed"]),
            position=state.get("position", state["iter"] * share.step_samples),
            steps=total - state["iter"],
            workers=section["num_worker_per_gpu"],
            laps_per_epoch=section["dataset_enlarge_ratio"],
            pin=bool(opt["num_gpu"]),
        )
        state["epoch"] = stream.first_epoch
        logger.info(f"Training on {len(dataset)} images, {share.step_samples} a step, for {total} steps.")
        return stream, stream, self.val_loaders, stream.last_epoch, total

    def build_model(self, opt: Options) -> Any:
        """Seeded here, since BasicSR seeds before --force_yml has had its say."""
        self._log_surprises(opt)
        set_random_seed(opt["manual_seed"])
        model_class = lookup("MODEL", opt["model_type"], "model_type")
        model = (model_class if self.uses_our_model else with_repairs(model_class))(copy.deepcopy(opt))
        if not opt["num_gpu"]:
            reuse_freed_memory(opt["is_train"])
        if opt["is_train"] and self.uses_our_model:
            model.stop.listen()
            self.finish_interrupted_validation(model)
        return model

    def finish_interrupted_validation(self, model: DehazeModel) -> None:
        """BasicSR saves a step and then validates it, so that state can't know whether it was the best."""
        resume = model.resume_training

        def resume_and_validate(resume_state: Options) -> None:
            resume(resume_state)
            if resume_state["validation_due"] and self.opt["val"] is not None:
                for loader in self.val_loaders:
                    model.validation(loader, resume_state["iter"], self.tb_logger, self.opt["val"]["save_img"])

        model.resume_training = resume_and_validate  # type: ignore[method-assign]

    def _log_surprises(self, opt: Options) -> None:
        library, script = Path(basicsr.__file__).resolve().parent, Path(self.script.get("__file__", "")).resolve()
        logger.info(f"BasicSR runs from {library}")
        if script.parent.name == "basicsr" and script.parent != library:
            logger.warning(f"{script} uses that copy, not its own. To run your checkout's code, pip install -e it.")
        for fault in self.skipped_checkpoints:
            logger.warning(f"{fault} Falling back to an earlier checkpoint.")
        if "debug" in opt["name"] and opt["is_train"]:
            logger.warning('BasicSR writes no TensorBoard curves for a run with "debug" in its name.')
