"""The `path` and `logger` sections of an option file."""

from importlib.util import find_spec
from typing import Annotated, NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from ..utils.checked import Checked
from ..utils.marks import Mark


class Pretrained(NamedTuple):
    """The keys of `path` for one network."""

    source: str | None
    key: str | None
    strict: bool


class PathSettings(Checked):
    pretrain_network_g: Annotated[str | None, Mark.COMPARED_BY_EFFECT] = None
    """Weights to start from or to test: ours, BasicSR's or the authors'."""
    param_key_g: Annotated[str | None, Mark.COMPARED_BY_EFFECT] = None
    """Without it, `params_ema` if there is one. It may also be a prefix of the tensors' names, such as `ema`."""
    strict_load_g: bool = True
    """`false` loads the tensors that fit, and accepts changed code."""
    pretrain_network_d: Annotated[str | None, Mark.COMPARED_BY_EFFECT] = None
    """This and the next two keys are for `network_d`."""
    param_key_d: Annotated[str | None, Mark.COMPARED_BY_EFFECT] = None
    strict_load_d: bool = True
    resume_state: Annotated[str | None, Mark.NOT_THE_RECIPE] = None
    """A `.state` file. `--auto_resume` prefers the run's newest."""
    experiments_root: Annotated[str, Mark.NOT_THE_RECIPE] = "experiments"
    """The parent of runs' folders."""
    results_root: Annotated[str, Mark.NOT_THE_RECIPE] = "results"
    """The parent of tests' folders."""

    def pretrained(self, network: str) -> Pretrained:
        keys = ("pretrain_network", "param_key", "strict_load")
        return Pretrained(*(getattr(self, f"{key}_{network}") for key in keys))


class WandbSettings(Checked):
    project: str | None = None
    """Mirror the curves to this Weights & Biases project."""
    resume_id: str | None = None


class LoggerSettings(Checked):
    """Its intervals say how much time may pass unseen or unsaved, however long the run is. So they are not scaled."""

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
