"""Checking options as a whole, and filling in their defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt

from ..archs import DEFAULT, declared
from ..data.settings import LoaderSettings, PairedSettings
from ..data.synthetic_settings import SyntheticSettings
from ..metrics.settings import ValidationSettings
from ..models.settings import LoggerSettings, PathSettings, TrainSettings
from ..utils.checked import Checked, FolderName, check, check_arguments
from ..utils.errors import CasdyfError
from ..utils.registries import arguments_of, lookup
from ..weights import architecture
from .reading import import_custom

DATASET_SETTINGS: dict[str, type[LoaderSettings]] = {
    "PairedHazeDataset": PairedSettings,
    "SyntheticHazeDataset": SyntheticSettings,
}
Section = dict[str, Any]


class CustomImports(Checked):
    imports: Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
    """If the section is there: modules to import first, so that the classes which they register can be named."""
    allow_failed_imports: Literal[False] = Field(False, exclude=True)


class DistParams(Checked):
    backend: Literal["nccl", "gloo"] = "nccl"
    """For GPUs. The CPU always uses gloo."""
    port: int | None = None
    """For `--launcher slurm`."""


class Run(Checked):
    """The keys that every model type has."""

    name: FolderName
    """The run's folder."""
    model_type: str = "DehazeModel"
    """With another model, such as `SRModel`, only our own classes' sections are checked."""
    scale: Literal[1] = 1
    """Results have their input's size."""
    num_gpu: Literal["auto"] | NonNegativeInt = "auto"
    """`auto` gives each process a GPU if there is one; 0 is the CPU. Several GPUs take torchrun."""
    manual_seed: int | None = Field(None, ge=0, lt=2**31)
    """Decides the first weights and every sample. Without it, one is drawn and saved."""
    custom_imports: CustomImports | None = None
    dist_params: DistParams = DistParams()
    datasets: dict[str, Section | None]
    """`train`, then `val`, `val_2`, ...; in a test file `test`, `test_2`, .... `~` drops an inherited set."""
    network_g: Section | None = None
    """A registered network and its arguments. A test file may leave it to the checkpoint."""


class DehazeRun(Run):
    path: PathSettings = PathSettings()
    train: TrainSettings | None = None
    val: ValidationSettings | None = ValidationSettings()
    logger: LoggerSettings = LoggerSettings()
    find_unused_parameters: bool = Field(False, exclude=True)  # BasicSR's; unused parameters always work


class _ForeignDataset(LoaderSettings, extra="allow"):
    pass


class _ForeignRun(Run, extra="allow"):
    pass


def check_options(options: Section, is_train: bool) -> Section:
    ours = options.get("model_type", "DehazeModel") == "DehazeModel"
    run = check(DehazeRun if ours else _ForeignRun, options, "")
    if run.custom_imports is not None:
        import_custom(run.custom_imports.imports)
    lookup("MODEL", run.model_type, "model_type")
    checked = run.model_dump(mode="json")
    checked["datasets"] = _check_datasets(run.datasets, is_train)
    checked["path"] = {
        key: str(Path(value).expanduser()) if isinstance(value, str) else value
        for key, value in (checked.get("path") or {}).items()
    }
    if run.network_g is not None:
        checked["network_g"] = _check_network(run.network_g)
    if is_train:
        _check_training(checked)
    elif ours and not checked["path"]["pretrain_network_g"]:
        raise CasdyfError("path.pretrain_network_g: a test needs weights")
    if isinstance(run, DehazeRun):
        _check_parts(run)
        checked["val"] = checked["val"] if is_train else (run.val or ValidationSettings()).model_dump(mode="json")
    return checked


def _check_datasets(sections: dict[str, Section | None], is_train: bool) -> dict[str, Section]:
    checked: dict[str, Section] = {}
    for key, section in sections.items():
        if section is None:
            continue
        at, phase = f"datasets.{key}", key.split("_")[0]
        if not (key == "train" or phase == "val" if is_train else phase in ("val", "test")):
            known = "a training file has train, val, val_2, ..." if is_train else "a test file has test, test_2, ..."
            raise CasdyfError(f"{at}: {known}")
        lookup("DATASET", section.get("type"), at)
        group = DATASET_SETTINGS.get(section["type"], _ForeignDataset)
        settings = check(group, {"name": key, **section, "phase": phase}, at)
        if key != "train" and settings.name in (other["name"] for at, other in checked.items() if at != "train"):
            raise CasdyfError(f"{at}.name: another set is called {settings.name!r} too")
        checked[key] = {
            name: str(Path(value).expanduser()) if name.startswith("dataroot") and isinstance(value, str) else value
            for name, value in settings.model_dump(mode="json").items()
        }
    if not checked or (is_train and "train" not in checked):
        raise CasdyfError(f"datasets.{'train' if is_train else 'test'}: Field required")
    return checked


def _check_network(section: Section) -> Section:
    name = section.get("type", DEFAULT)
    kind = architecture(name)
    if schema := declared(kind).settings:
        return {"type": name, **check(schema, arguments_of(section), "network_g").model_dump(mode="json")}
    check_arguments(kind, arguments_of(section), "network_g")
    return section


def _check_training(options: Section) -> None:
    for key in ("network_g", "train"):
        if options.get(key) is None:
            raise CasdyfError(f"{key}: Field required")
    data, parts = options["datasets"]["train"], options["train"].get("micro_batches", 1)
    batch, crop = data["batch_size_per_gpu"], data.get("gt_size")
    if batch % parts:
        raise CasdyfError(f"train.micro_batches: {parts} does not divide the batch of {batch}")
    if crop is None and data["type"] in DATASET_SETTINGS:
        raise CasdyfError("datasets.train.gt_size: Field required")
    name = options["network_g"]["type"]
    contract = declared(architecture(name))
    if batch // parts < contract.least_batch:
        raise CasdyfError(
            f"datasets.train.batch_size_per_gpu: {name} needs {contract.least_batch} or more images at a time (in each "
            "of train.micro_batches). To save memory, set train.recompute"
        )
    if crop is not None and not contract.trains_on(crop if isinstance(crop, list) else [crop]):
        raise CasdyfError(
            f"datasets.train.gt_size: {name} trains on multiples of {contract.train_multiple}, "
            f"from {contract.train_smallest} up, not {crop}"
        )


def _check_parts(run: DehazeRun) -> None:
    if run.train is not None:
        loss = run.train.pixel_opt
        check_arguments(lookup("LOSS", loss.get("type"), "train.pixel_opt"), arguments_of(loss), "train.pixel_opt")
    for name, metric in (run.val.metrics if run.val else {}).items():
        if metric is not None:
            at = f"val.metrics.{name}"
            function = lookup("METRIC", metric.get("type"), at)
            check_arguments(function, arguments_of(metric), at, supplied=("img", "img2"))
            if metric.get("better", "higher") not in ("higher", "lower"):
                raise CasdyfError(f"{at}.better: expected higher or lower")
