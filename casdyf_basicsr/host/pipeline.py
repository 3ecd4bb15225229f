"""Repairs to the steps of BasicSR's `train_pipeline` and `test_pipeline`. Its loops themselves run as they are."""

import argparse
import atexit
import copy
import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import basicsr
from basicsr.data import build_dataloader
from basicsr.utils import make_exp_dirs, set_random_seed

from ..data.image_sets import open_set
from ..data.stages import training_sets
from ..data.stream import stream_from
from ..models.dehaze_model import DehazeModel
from ..runs.code import record_code
from ..runs.experiment import Experiment, Options, save_options
from ..runs.files import RunFiles, archive, on_first_rank
from ..runs.resumption import Resumption
from ..utils import ranks
from ..utils.allocator import reuse_freed_memory
from ..utils.errors import CasdyfError, Faults
from ..utils.registries import lookup, unused_checkout
from .admission import leave_out_test_scenes, refuse_inputs_within, try_model
from .launch import note_failure
from .logs import RunLog, progress_logger, supply_wandb_ids
from .parsing import runtime_options
from .stock_models import point_at_resumed_networks, with_repairs

logger = logging.getLogger("basicsr")


class _UnrepairedGuard(Options):
    """Options that lack `auto_resume` until our `load_resume_state` sets it. BasicSR's own reads it first of all."""

    def __missing__(self, key: str) -> NoReturn:
        if key != "auto_resume":
            raise KeyError(key)
        raise CasdyfError(
            "casdyf_basicsr cannot replace this script's steps: it is no imported module, or differs from BasicSR's "
            "train.py. Call basicsr.train.train_pipeline, or under a profiler run `-m casdyf_basicsr train`."
        )


class Run:
    """One training or test run. All that it holds or changes in this process is undone by `cleanup`."""

    def __init__(self, args: argparse.Namespace, options: Options, is_train: bool, cleanup: ExitStack) -> None:
        self.args, self.options, self.cleanup = args, options, cleanup
        self.opt: Options = _UnrepairedGuard(runtime_options(options, args, is_train))
        self.uses_our_model = issubclass(lookup("MODEL", self.opt["model_type"], "model_type"), DehazeModel)
        self.files = RunFiles(self.opt["path"]["log"])
        self.log = RunLog(validates_several_sets=self.uses_our_model)
        cleanup.callback(self.files.unlock)
        cleanup.callback(self.log.close)
        cleanup.push(note_failure)
        self.datasets: dict[str, Any] = {}
        self.state: Options | None = None
        self.val_loaders: list[Any] = []
        self.tb_logger: Any = None

    def repairs(self, script: dict[str, Any]) -> dict[str, Any]:
        """Return the functions that replace those of the same names in `script`."""
        repairs = {"get_root_logger": self.log.open_file, "build_model": self.build_model}
        if not self.opt["is_train"]:
            return repairs | {"make_exp_dirs": self.check_before_testing, "build_dataset": self.opened_set}
        return repairs | {
            "load_resume_state": self.check_before_training,
            "make_exp_dirs": self.make_folders,
            "copy_opt_file": self.save_resolved_options,
            "init_tb_loggers": partial(self.keep_tensorboard, script.get("init_tb_loggers")),
            "create_train_val_dataloader": self.load_to_total_iter,
            "MessageLogger": progress_logger,
        }

    def check_before_testing(self, opt: Options) -> None:
        """BasicSR moves an earlier test of this name aside before it has looked at the data or the weights."""
        self._try_inputs(opt)
        self.make_folders(opt)
        self.save_resolved_options(self.args.opt, str(self.files.root))

    def check_before_training(self, opt: Options) -> Options | None:
        """BasicSR looks for a state elsewhere than it saves, and resumes whatever it finds with any options."""
        opt["root_path"] = str(Path.cwd())
        opt.setdefault("auto_resume", self.args.auto_resume)
        if on_first_rank(self.files.root.exists):  # a live run's files could change while we read them
            on_first_rank(self.files.lock)
        resumption = Resumption.find(self.files, opt["auto_resume"], opt["path"])
        if resumption is not None:
            self._point_at(resumption, opt)
        self._try_inputs(opt, model=resumption is None)  # on resuming, what has changed is the better message
        left_out = [key for key in training_sets(self.datasets) if leave_out_test_scenes(opt, self.datasets, key)]
        self.experiment = on_first_rank(lambda: Experiment.of(self._resolved(), opt["world_size"], self.datasets))
        if resumption is not None:
            on_first_rank(lambda: resumption.check(self.experiment, self.datasets, left_out))
            for name in on_first_rank(lambda: resumption.replaced_networks):
                del resumption.state["checkpoints"][name]
                opt["path"] |= {
                    key: self.options["path"][key] for key in (f"pretrain_network_{name}", f"param_key_{name}")
                }
            self._try_inputs(opt, sets=False)
            if on_first_rank(lambda: resumption.branches_off):
                self.make_folders(opt)
            resumption.state["best"] = on_first_rank(resumption.prepare_folder)
        return self.state

    def make_folders(self, opt: Options) -> None:
        """BasicSR moves the earlier folder aside even if it holds what this run needs, or a run that is still going."""
        root = self.files.root
        refuse_inputs_within(root, opt)
        on_first_rank(self.files.lock)
        steps = on_first_rank(self.files.saved_steps)
        if steps and not (self.args.start_over or self.args.debug):
            raise CasdyfError(
                f"{root} holds a run, saved at step {steps[-1]}. To continue it, add --auto_resume. For a new run, "
                "add --force_yml name=OTHER, or --start_over, which moves that folder aside."
            )
        on_first_rank(lambda: archive(root))
        if opt["is_train"]:
            on_first_rank(lambda: archive(Path("tb_logger", opt["name"])))
        on_first_rank(lambda: make_exp_dirs(opt))

    def save_resolved_options(self, opt_file: str, root: str) -> None:
        """BasicSR copies the file as typed, without its bases, the defaults or --force_yml."""
        if ranks.rank() == 0:
            step = self.state["iter"] if self.state else 0
            save_options(self._resolved(), Path(root, f"{Path(opt_file).stem}{f'_from_{step}' if step else ''}.yml"))
            if self.opt["is_train"]:
                self.experiment.record(Path(root), step)

    def opened_set(self, section: Options) -> Any:
        """Each set was opened for the checks, and a large one takes a while."""
        keys = [key for key in self.datasets if self.opt["datasets"][key] == section]
        return self.datasets[keys[0]] if keys else open_set(section)

    def keep_tensorboard(self, init_tb_loggers: Any, opt: Options) -> Any:
        """BasicSR leaves the writer open after an error, and gives it to no model that resumes."""
        supply_wandb_ids(opt, self.cleanup)
        self.tb_logger = init_tb_loggers(opt)
        if self.tb_logger:
            self.cleanup.callback(self.tb_logger.close)
        return self.tb_logger

    def load_to_total_iter(self, opt: Options, _: logging.Logger) -> tuple[Any, ...]:
        """BasicSR stops early, repeats crops, restarts its workers, and replays an epoch on resuming."""
        for key, section in opt["datasets"].items():
            if section["phase"] != "train":
                self.val_loaders.append(build_dataloader(self.datasets[key], section))
                logger.info(f"Number of val images in {section['name']}: {len(self.datasets[key])}")
        state, total = self.state or {"iter": 0}, int(opt["train"]["total_iter"])
        self.stream = stream = stream_from(self.datasets, opt, state)
        self.cleanup.callback(stream.close)
        state["epoch"] = stream.first_epoch
        return stream, stream, self.val_loaders, stream.last_epoch, total

    def build_model(self, opt: Options) -> Any:
        """Seeded here, since BasicSR seeds before --force_yml has had its say."""
        self._log_surprises(opt)
        set_random_seed(opt["manual_seed"])
        model_class = lookup("MODEL", opt["model_type"], "model_type")
        model = (model_class if self.uses_our_model else with_repairs(model_class))(copy.deepcopy(opt))
        if opt["is_train"] and ranks.rank() == 0:  # not sooner, since pretrained weights may say which network it is
            built = {f"network_{name}": section for name, section in getattr(model, "sections", {}).items()}
            record_code(self.files, self.state["iter"] if self.state else 0, opt | built)
        if not opt["num_gpu"]:
            self.cleanup.callback(reuse_freed_memory(opt["is_train"]))
        if opt["is_train"] and self.uses_our_model:
            model.stop.listen()
            self.cleanup.callback(model.stop.stop_listening)
            self.stream.interrupted = lambda: model.stop.reason is not None
            self.finish_interrupted_validation(model)
            self.drop_graphs_at_the_end(model)
            if self.state is None and opt["path"]["pretrain_network_g"]:  # a fine-tune must beat its own start
                self._validate(model)
        return model

    def drop_graphs_at_the_end(self, model: DehazeModel) -> None:
        """The process group ends at exit. A script may never run `cleanup`, and later exit handlers run first."""

        def drop_graphs() -> None:
            model.step.drop_graphs()

        atexit.register(drop_graphs)
        self.cleanup.callback(atexit.unregister, drop_graphs)
        self.cleanup.callback(drop_graphs)

    def finish_interrupted_validation(self, model: DehazeModel) -> None:
        """BasicSR saves a step and then validates it, so that state can't know whether it was the best."""
        resume = model.resume_training

        def resume_and_validate(resume_state: Options) -> None:
            resume(resume_state)
            if resume_state["validation_due"]:
                self._validate(model)

        model.resume_training = resume_and_validate  # type: ignore[method-assign]

    def _validate(self, model: DehazeModel) -> None:
        for loader in self.val_loaders if self.opt["val"] is not None else ():
            model.validation(loader, model.steps_done, self.tb_logger, self.opt["val"]["save_img"])

    def _resolved(self) -> Options:
        return self.options | {"manual_seed": self.opt["manual_seed"]}

    def _point_at(self, resumption: Resumption, opt: Options) -> None:
        """Make the model start from the state's checkpoint, with the run's seed."""
        self.state = state = resumption.state
        if ("update" in state) != self.uses_our_model:
            raise CasdyfError(
                f"{resumption.path} is another model type's state. Start from its checkpoint, as pretrain_network_g."
            )
        if self.options["manual_seed"] is None and (seed := on_first_rank(resumption.seed)) is not None:
            opt["manual_seed"] = seed
        opt["path"]["resume_state"] = str(resumption.path)
        if self.uses_our_model:
            opt["code_may_differ"] = resumption.explicit
            for name, path in state["checkpoints"].items():
                opt["path"] |= {f"pretrain_network_{name}": str(path), f"param_key_{name}": "params"}
        else:
            point_at_resumed_networks(opt, state)

    def _try_inputs(self, opt: Options, sets: bool = True, model: bool = True) -> None:
        faults = Faults()
        if sets:
            set_random_seed(opt["manual_seed"])  # a user's set may draw its split
            for key, section in opt["datasets"].items():
                with faults.noted(f"datasets.{key}"):
                    self.datasets[key] = open_set(section)
        if model:
            try_model(opt, faults)
        faults.raise_any(self.args.opt)

    def _log_surprises(self, opt: Options) -> None:
        logger.info(f"BasicSR runs from {Path(basicsr.__file__).resolve().parent}")
        if warning := unused_checkout():
            logger.warning(f"{warning}.")
        if "debug" in opt["name"] and opt["is_train"]:
            logger.warning('BasicSR writes no TensorBoard curves for a run with "debug" in its name.')
