"""What can be set on DehazeModel."""

import re
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, create_model, model_validator

from ..losses import LossSettings
from ..utils.checked import Checked, check

Fraction = Annotated[float, Field(ge=0, lt=1)]
Group = TypeVar("Group", bound=Checked)
_ADAM_DEFAULTS = {"betas": [0.9, 0.999], "eps": 1e-8, "weight_decay": 0.0}
_ENOUGH_IMAGES = 8  # the paper's whole batch


class ParamGroup(Checked):
    params: str
    lr: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    frozen: bool = False

    @model_validator(mode="after")
    def _learns_or_is_frozen(self) -> Self:
        if self.frozen and (self.lr or self.weight_decay):
            raise ValueError("a frozen group takes no lr or weight_decay")
        return self


class OptimizerSettings(Checked, extra="allow"):
    type: str = "Adam"
    """A class of `torch.optim`, `SOAP`, `Muon`, or an import path. Further keys are its arguments."""
    lr: PositiveFloat = 4e-4
    """The peak learning rate."""
    betas: list[Fraction] | None = None
    """Without it, the optimiser's default. Likewise `eps`."""
    eps: PositiveFloat | list[PositiveFloat | None] | None = None
    weight_decay: NonNegativeFloat | None = None
    """Without it, 0 for Adam and AdamW, else the optimiser's default."""
    param_groups: list[ParamGroup] | None = None
    """[Groups](training-step.md#optimisers), by name patterns."""

    @property
    def arguments(self) -> dict[str, Any]:
        given = self.model_dump(exclude={"type", "param_groups"}, exclude_none=True)
        return {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}

    @model_validator(mode="before")
    @classmethod
    def _adams_defaults(cls, values: Any) -> Any:
        is_adam = isinstance(values, Mapping) and values.get("type", "Adam") in ("Adam", "AdamW")
        return _ADAM_DEFAULTS | dict(values) if is_adam else values


class ScheduleSettings(Checked):
    type: Literal["CosineAnnealingRestartLR", "MultiStepLR", "MultiStepRestartLR", "ConstantThenLinearLR"] = (
        "CosineAnnealingRestartLR"
    )
    eta_min: NonNegativeFloat = 1e-6
    """The final learning rate. A group whose `lr` is lower keeps its `lr`."""
    periods: list[PositiveInt] = Field(default_factory=list)
    """Steps in each cosine. The last is stretched to reach `total_iter`."""
    eta_mins: list[NonNegativeFloat] = Field(default_factory=list)
    """Each cosine's `eta_min`."""
    restart_weights: list[Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=list)
    """Each cosine's or restart's peak, as a share of `lr`."""
    milestones: list[PositiveInt] = Field(default_factory=list)
    """`MultiStep` multiplies the learning rate by `gamma` after these steps."""
    gamma: float = Field(default=0.5, gt=0, le=1)
    restarts: list[NonNegativeInt] | None = None
    """`MultiStep` starts again after these steps."""
    decay_share: float | None = Field(default=None, gt=0, le=1)
    """`ConstantThenLinearLR` falls in this final share. Without it, half."""

    @property
    def highest_final_rate(self) -> float:
        return 0 if self.milestones else max(self.eta_mins, default=self.eta_min)

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if bool(self.milestones) != self.type.startswith("MultiStep") or (self.restarts and not self.milestones):
            raise ValueError("milestones and type: MultiStepLR go together, and restarts need both")
        if self.restarts and len(self.restart_weights) != len(self.restarts):
            raise ValueError("restart_weights needs one value for each of restarts")
        for key in ("eta_mins",) if self.restarts else ("restart_weights", "eta_mins"):
            if len(getattr(self, key)) not in (0, max(len(self.periods), 1)):
                raise ValueError(f"{key} needs one value for each of periods")
        return self

    @model_validator(mode="after")
    def _reads_every_key(self) -> Self:
        if self.type == "ConstantThenLinearLR":
            read = {"eta_min", "decay_share"}
        elif self.type == "CosineAnnealingRestartLR":
            read = {"periods", "restart_weights", "eta_mins" if self.eta_mins else "eta_min"}
        else:
            read = {"milestones", "gamma", "restarts", "restart_weights"}
        if unread := [key for key in self.changed_keys() if key not in {"type", *read}]:
            raise ValueError(
                f"{unread[0]} has no effect on this {self.type}. Delete it or, if a _base_ sets it, add "
                "`_delete_: true` to the section"
            )
        return self


class TrainSettings(LossSettings):
    total_iter: PositiveInt
    """Steps in the run."""
    warmup_iter: int = Field(-1, ge=-1)
    """Steps of linear warm-up before the schedule."""
    optim_g: OptimizerSettings = OptimizerSettings()
    optim_d: OptimizerSettings | None = None
    """As `optim_g`, for `network_d`."""
    net_d_iters: PositiveInt = 1
    """With `network_d`, the generator learns every so many steps."""
    net_d_init_iters: NonNegativeInt = 0
    """The first steps, which train the discriminator alone."""
    scheduler: ScheduleSettings = ScheduleSettings()
    zero_init: list[str] | None = None
    """Name patterns of parameters that start at zero, unless pretrained."""
    clip_grad_norm: PositiveFloat | None = None
    """The largest norm of `network_g`'s gradient."""
    ema_decay: Fraction = 0
    """Above 0, an EMA is validated, and saved as `params_ema`."""
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    """`fp32`, `fp16` or `bf16`. `auto` is `fp16` on a GPU. Scores are float32."""
    cuda_graph: Literal["auto"] | bool = "auto"
    """`auto` records a CUDA graph for CasDyFNet with the paper's step."""
    micro_batches: PositiveInt = 1
    """Gradient accumulation. BatchNorm sees one part of the batch at a time."""
    recompute: bool = False
    """Activation checkpointing: less memory, the same gradient, a slower step."""
    compile: bool = False
    """Use `torch.compile`. The first step then takes minutes."""
    sync_batch_norm: Literal["auto"] | bool = "auto"
    """`auto` synchronises BatchNorm below 8 images at a time on each rank."""
    max_skipped_steps: PositiveInt = 50
    """Stop after this many non-finite steps in a row."""

    @property
    def optimizers(self) -> dict[str, OptimizerSettings]:
        """By the names of their networks, with `g` first."""
        return {key.removeprefix("optim_"): value for key, value in self if isinstance(value, OptimizerSettings)}

    @property
    def adversarial(self) -> bool:
        """Whether `gan_opt` trains `network_d`. The check of the options sees to it that all three go together."""
        return self.optim_d is not None and "gan_opt" in self.losses

    @model_validator(mode="after")
    def _warm_up_ends(self) -> Self:
        if self.warmup_iter >= self.total_iter:
            raise ValueError(
                f"warmup_iter, {self.warmup_iter}, must be below total_iter, {self.total_iter}. This file or a _base_ "
                f"sets it. For a trial, add train:warmup_iter={self.total_iter // 10 or -1} to --force_yml"
            )
        return self

    @model_validator(mode="after")
    def _generator_gets_a_turn(self) -> Self:
        if self.optim_d and self.total_iter - self.total_iter % self.net_d_iters <= self.net_d_init_iters:
            raise ValueError("net_d_iters and net_d_init_iters leave the generator no step within total_iter")
        return self


class PathSettings(Checked):
    pretrain_network_g: str | None = None
    """Weights to start from or to test: ours, BasicSR's or the authors'."""
    param_key_g: str | None = None
    """Without it, `params_ema` if there is one. It may also be a prefix of the tensors' names, such as `ema`."""
    strict_load_g: bool = True
    """`false` loads the tensors that fit, and accepts changed code."""
    pretrain_network_d: str | None = None
    """This and the next two keys are for `network_d`."""
    param_key_d: str | None = None
    strict_load_d: bool = True
    resume_state: str | None = None
    """A `.state` file. `--auto_resume` prefers the run's newest."""
    experiments_root: str = "experiments"
    """The parent of runs' folders."""
    results_root: str = "results"
    """The parent of tests' folders."""


class WandbSettings(Checked):
    project: str | None = None
    """Mirror the curves to this Weights & Biases project."""
    resume_id: str | None = None


class LoggerSettings(Checked):
    print_freq: PositiveInt = 100
    """Steps between log lines."""
    save_checkpoint_freq: PositiveInt = 5000
    """Steps between checkpoints."""
    keep_checkpoints: int | None = Field(default=None, ge=2)
    """Delete all but this many numbered checkpoints."""
    use_tb_logger: bool = True
    """Write TensorBoard curves."""
    wandb: WandbSettings | None = None

    @model_validator(mode="after")
    def _can_mirror(self) -> Self:
        if self.wandb and self.wandb.project and not (self.use_tb_logger and find_spec("wandb")):
            raise ValueError("wandb.project needs use_tb_logger: true, and pip install wandb")
        return self


def network_names(options: Mapping[str, Any]) -> list[str]:
    """Return the NAME of each `network_NAME` section. `g` is first, and its pretrained weights may stand for it."""
    found = (re.fullmatch(r"network_(?!g$|g_)([a-z][a-z0-9_]*)", str(key)) for key in options)
    return ["g", *(match[1] for match in found if match and options[match[0]] is not None)]


def suffix(name: str) -> str:
    """Return what follows a curve's name, or a stored key, for the network `name`."""
    return "" if name == "g" else f"_{name}"


def with_keys_of(group: type[Group], options: Mapping[str, Any], train: Collection[Any] = ()) -> type[Group]:
    """Return `group` with the keys that depend on the options.

    Those are each key that ends in `_d`, such as `optim_d`, for every further network, and the loss terms in `train`.
    """
    more: dict[str, Any] = {key: (Any, None) for key in map(str, train) if re.fullmatch("(?!_).*_opt", key)}
    for key, field in group.model_fields.items():
        if key.endswith("_d"):
            more |= {f"{key[:-1]}{name}": (field.annotation, field.default) for name in network_names(options)}
    more = {key: field for key, field in more.items() if key not in group.model_fields}
    return create_model(group.__name__, __base__=group, **more) if more else group


def train_settings(group: type[TrainSettings], options: Mapping[str, Any]) -> TrainSettings:
    return check(with_keys_of(group, options, options["train"]), options["train"], "train")


def wants_sync_batch_norm(setting: Literal["auto"] | bool, images_at_a_time: int, world_size: int) -> bool:
    """Resolve `train.sync_batch_norm`. `images_at_a_time` go through one rank's network together."""
    return world_size > 1 and (images_at_a_time < _ENOUGH_IMAGES if setting == "auto" else bool(setting))
