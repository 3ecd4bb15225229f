"""Checking options as a whole, and filling in their defaults."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, create_model

from ..archs import DEFAULT, declared
from ..data.paired_dataset import PairedSettings
from ..data.settings import LoaderSettings
from ..data.synthetic_dataset import SyntheticSettings
from ..losses.settings import LossSettings, loss_faults, read_gan_loss
from ..losses.term import Inputs
from ..metrics.choosing import metrics_for, open_metric
from ..metrics.settings import ValidationSettings
from ..models import DehazeModel
from ..models.optimizers import optimizer_class
from ..models.subclasses import method_faults
from ..runs.settings import LoggerSettings, OptimizerSettings, PathSettings, TrainSettings, network_names, with_keys_of
from ..utils.checked import Checked, FolderName, check, check_arguments, misspelt, try_check, unknown_keys
from ..utils.errors import CasdyfError, Faults
from ..utils.registries import Kind, arguments_of, lookup
from ..weights import architecture
from .batches import batch_faults
from .reading import import_custom
from .unread import unread_in_set, unread_in_training

DATASET_SETTINGS: dict[str, type[LoaderSettings]] = {
    "PairedHazeDataset": PairedSettings,
    "SyntheticHazeDataset": SyntheticSettings,
}
Section = dict[str, Any]
Names = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x or [])]


class CustomImports(Checked):
    imports: Names
    """Modules that register your classes, also in the working directory."""
    allow_failed_imports: Literal[False] = Field(False, exclude=True)


class DistParams(Checked):
    backend: Literal["nccl", "gloo"] = "nccl"
    """For GPUs. The CPU uses gloo."""
    port: int | None = None
    """For `--launcher slurm`."""


class Run(Checked):
    """The keys that every model type has."""

    name: FolderName
    """The run's folder."""
    model_type: str = "DehazeModel"
    """Or [`MeanTeacherModel`](real-haze.md), a [subclass](training-step.md), or [another](training.md#other-models)."""
    scale: Literal[1] = 1
    num_gpu: Literal["auto"] | NonNegativeInt = "auto"
    """0 is the CPU. Several GPUs take torchrun."""
    manual_seed: int | None = Field(None, ge=0, lt=2**31)
    """Without it, one is drawn and saved."""
    custom_imports: CustomImports | None = None
    dist_params: DistParams = DistParams()
    datasets: dict[str, Section | None]
    """`train`, `train_NAME`, `val` and `val_NAME`; in a test file, `test` and `test_NAME`."""
    test_sets: Names = Field(default_factory=list)
    """The `name`s of validation sets that are [test sets](training.md#test-sets-and-validation-sets)."""
    network_g: Section | None = None
    """A network and its arguments. Pretrained weights fill in the rest."""


class DehazeRun(Run):
    network_d: Section | None = None
    """A [discriminator](adversarial.md). A subclass may have [any `network_NAME`](training-step.md#more-networks)."""
    path: PathSettings = PathSettings()
    train: TrainSettings | None = None
    val: ValidationSettings | None = ValidationSettings()
    logger: LoggerSettings = LoggerSettings()
    find_unused_parameters: bool = Field(False, exclude=True)  # BasicSR's; unused parameters always work


class _ForeignDataset(LoaderSettings, extra="allow"):
    pass


class _SubclassRun(DehazeRun, extra="allow"):
    pass


class _ForeignRun(Run, extra="allow"):
    pass


def check_options(options: Section, is_train: bool) -> Section:
    """Return the options with their defaults, or raise all their faults together."""
    import_custom_section(options)  # raises at once, or every class of theirs would be called unknown
    faults = Faults()
    model: Any = None
    with faults.noted():
        model = lookup("MODEL", options.get("model_type", "DehazeModel"), "model_type")
    group = _group_for(model, options, faults)
    run = try_check(group, options, "", faults)
    datasets = _check_datasets(section_of(options, "datasets"), is_train, faults)
    ours = issubclass(group, DehazeRun)
    if not ours:
        faults.add(*missing_classes(options))
        needy = [key for key, data in datasets.items() if key.startswith("train_") or data.get("frozen_batch_norm")]
        faults.add(*(f"datasets.{key}: further training sets and frozen_batch_norm need DehazeModel" for key in needy))
    has_weights = ours and bool(section_of(options, "path").get("pretrain_network_g"))
    network = options.get("network_g")
    with faults.noted():
        network = _check_network(network, has_weights) if isinstance(network, dict) else None

    if is_train:
        required = ("train",) if has_weights else ("network_g", "train")
        faults.add(*(f"{key}: Field required" for key in required if options.get(key) is None))
        train = section_of(options, "train")
        faults.add(*(_step_faults(model, options) if ours else _stock_model_faults(options)))
        if "train" in datasets:
            faults.add(*batch_faults(datasets, train, _network_name(options, has_weights)))
    elif ours and not has_weights:
        faults.add("path.pretrain_network_g: a test needs weights")
    if ours:
        faults.add(*method_faults(model, DehazeModel))
        _check_metrics(section_of(options, "val"), faults)
    if ours and is_train and run is not None and not faults.found:
        faults.add(*_best_checkpoint_faults(run, datasets), *unread_in_training(run))
    faults.raise_any()

    assert run is not None
    checked = run.model_dump(mode="json") | {"datasets": datasets, "network_g": network}
    checked["path"] = {key: _expanded(value) for key, value in section_of(checked, "path").items()}
    if ours and not is_train and checked["val"] is None:
        checked["val"] = ValidationSettings().model_dump(mode="json")
    return checked


def import_custom_section(options: Section) -> None:
    if options.get("custom_imports") is not None:
        import_custom(check(CustomImports, options["custom_imports"], "custom_imports").imports)


def missing_classes(options: Section) -> list[str]:
    """Return a message for each model, data set, network, loss and metric that isn't registered."""
    named: dict[Kind, Section] = {
        "MODEL": {"model_type": {"type": options["model_type"]}} if "model_type" in options else {},
        "DATASET": {f"datasets.{key}": x for key, x in section_of(options, "datasets").items()},
        "ARCH": {key: x for key, x in options.items() if str(key).startswith("network_")},
        "LOSS": {f"train.{key}": x for key, x in section_of(options, "train").items() if str(key).endswith("_opt")},
        "METRIC": {f"val.metrics.{key}": x for key, x in section_of(section_of(options, "val"), "metrics").items()},
    }
    faults = Faults()
    for kind, sections in named.items():
        for at in (at for at in sections if "type" in section_of(sections, at)):
            with faults.noted():
                lookup(kind, sections[at]["type"], at)
    return faults.found


def section_of(options: Section, key: str) -> Section:
    """Return `options[key]`, or an empty section if that is none, which the schema reports."""
    return options[key] if isinstance(options.get(key), dict) else {}


def _group_for(model: Any, options: Section, faults: Faults) -> type[Run]:
    if not (isinstance(model, type) and issubclass(model, DehazeModel)):
        return _ForeignRun
    is_subclass = model is not DehazeModel  # which may have more networks, and top-level keys of its own
    networks: Section = {f"network_{name}": {} for name in network_names(options) if is_subclass}
    train: Any = with_keys_of(model.Settings, networks, section_of(options, "train")) | None
    group = create_model(
        "Run",
        __base__=with_keys_of(_SubclassRun if is_subclass else DehazeRun, networks),
        path=(with_keys_of(PathSettings, networks), PathSettings()),
        train=(train, None),
    )
    keys = [str(key) for key, value in options.items() if is_subclass and value is not None]
    faults.add(*unknown_keys(misspelt(keys, group.model_fields), group.model_fields, "top level"))
    return group


def _expanded(value: Any) -> Any:
    return str(Path(value).expanduser()) if isinstance(value, str) and value else value


def _check_datasets(sections: Section, is_train: bool, faults: Faults) -> dict[str, Section]:
    given = {str(key): section for key, section in sections.items() if isinstance(section, dict)}
    if not given or (is_train and "train" not in given):
        faults.add(f"datasets.{'train' if is_train else 'test'}: Field required")
    checked: dict[str, Section] = {}
    for key, section in given.items():
        at, phase = f"datasets.{key}", key.split("_")[0]
        if phase not in ("val", "train" if is_train else "test"):
            faults.add(f"{at}: a training file has train, train_2, ..., val, val_2, ...; a test file test, test_2, ...")
        group: type[LoaderSettings] = _ForeignDataset
        with faults.noted():
            if lookup("DATASET", section.get("type"), at).__module__.startswith("casdyf_basicsr."):
                group = DATASET_SETTINGS[section["type"]]
        settings = try_check(group, {"name": key, **section, "phase": phase}, at, faults)
        if settings is None:
            continue
        faults.add(*unread_in_set(key, settings))
        if section.get("phase", phase) != phase:
            faults.add(f"{at}.phase: BasicSR takes it from the section's name, so it is {phase}")
        if phase != "train" and settings.name in (x["name"] for at, x in checked.items() if at[:5] != "train"):
            faults.add(f"{at}.name: another set is called {settings.name!r} too")
        checked[key] = {
            name: _expanded(value) if name.startswith("dataroot") else value
            for name, value in settings.model_dump(mode="json").items()
        }
        if phase == "train" and group is not _ForeignDataset and checked[key]["gt_size"] is None:
            faults.add(f"{at}.gt_size: Field required")
        if key == "train" and group is PairedSettings and checked[key]["dataroot_gt"] is None:
            faults.add(f"{at}: training needs dataroot_gt")
        if key != "train" and settings.frozen_batch_norm:
            faults.add(f"{at}.frozen_batch_norm: set it in datasets.train, since it holds for the whole step")
        if group is _ForeignDataset and checked[key].get("image_scales"):
            faults.add(f"{at}.image_scales: only PairedHazeDataset and SyntheticHazeDataset shrink their images")
    return checked


def _network_name(options: Section, has_weights: bool) -> object:
    return section_of(options, "network_g").get("type", None if has_weights else DEFAULT)


def _check_network(section: Section, has_weights: bool) -> Section:
    """Pretrained weights fill in what the section leaves out, so with them nothing is required and nothing added."""
    if has_weights and "type" not in section:
        return section
    name, arguments = section.get("type", DEFAULT), arguments_of(section)
    kind = architecture(name)
    if schema := declared(kind).settings:
        settings = check(schema, arguments, "network_g")
        return {"type": name, **settings.model_dump(mode="json", exclude_unset=has_weights)}
    check_arguments(kind, arguments, "network_g", partial=has_weights)
    return {"type": name, **section}


def _step_faults(model: Any, options: Section) -> list[str]:
    faults, train = Faults(), section_of(options, "train")
    is_ours = model.compute_losses is DehazeModel.compute_losses
    adversarial = options.get("network_d") is not None and (is_ours or train.get("gan_opt") is not None)
    faults.add(*model.option_faults(options))
    given = {key: value for key, value in train.items() if str(key).endswith("_opt")}
    terms = {key: value for key, value in (dict(LossSettings()) | given).items() if value is not None}
    if terms or is_ours:
        faults.add(*loss_faults(terms, adversarial))
    for key in (key for key in map(str, train) if key.startswith("optim_")):
        if optimizer := try_check(OptimizerSettings, train[key], f"train.{key}", Faults()):
            with faults.noted():
                optimizer_class(optimizer, f"train.{key}")
    if adversarial:
        return faults.found + _discriminator_faults(options)
    lacks_network = train.get("optim_d") is not None and options.get("network_d") is None
    return faults.found + ["train.optim_d: there is no network_d for it"] * lacks_network


def _discriminator_faults(options: Section) -> list[str]:
    faults, section = Faults(), section_of(options, "network_d")
    with faults.noted():
        check_arguments(architecture(section.get("type"), "network_d"), arguments_of(section), "network_d")
    if section_of(options, "train").get("optim_d") is None:
        faults.add("train.optim_d: network_d needs it, such as {type: Adam, lr: 1e-4}")
    return faults.found


def _stock_model_faults(options: Section) -> list[str]:
    """What BasicSR's SRModel and its GAN models would crash on."""
    faults, model, train = Faults(), options.get("model_type"), section_of(options, "train")
    if model not in ("SRModel", "SRGANModel", "ESRGANModel"):
        return []
    if model != "SRModel":
        faults.add(*(_discriminator_faults(options) if options.get("network_d") else ["network_d: Field required"]))
        with faults.noted():
            read_gan_loss(train.get("gan_opt"))
    schedule = section_of(train, "scheduler")
    if schedule.get("type") == "CosineAnnealingRestartLR" and "periods" not in schedule:
        faults.add(f"train.scheduler.periods: {model} needs it, such as [{train.get('total_iter')}]")
    for key in ("pixel_opt", "perceptual_opt"):
        if term := section_of(train, key):
            with faults.noted():
                kind = lookup("LOSS", term.get("type"), f"train.{key}")
                check_arguments(kind, arguments_of(term), f"train.{key}")
                inputs = Inputs.of(kind, f"train.{key}") if hasattr(kind, "forward") else Inputs(None)
                if needs := "the hazy image" if inputs.hazy else ", ".join(inputs.outputs):
                    raise CasdyfError(f"train.{key}: {term['type']} needs {needs}, so model_type: DehazeModel")
    return faults.found


def _best_checkpoint_faults(run: Any, datasets: dict[str, Section]) -> Iterator[str]:
    """For an error, choosing the highest score would keep the worst weights."""
    choosing = [data for key, data in datasets.items() if key[:3] == "val" and data["name"] not in run.test_sets]
    for data in choosing[:1] if run.val else ():
        has_clear = data["type"] not in ("PairedHazeDataset", "SingleImageDataset") or bool(data.get("dataroot_gt"))
        for name, metric in list(metrics_for(run.val.metrics, has_clear, set_name=data["name"]).items())[:1]:
            if metric.better is None:
                yield f"val.metrics.{name} chooses net_g_best.pth, so it needs `better: higher` or `better: lower`"


def _check_metrics(val: Section, faults: Faults) -> None:
    settings = try_check(ValidationSettings, {"metrics": val["metrics"]} if "metrics" in val else {}, "val", faults)
    for name, section in (settings.metrics if settings else {}).items():
        if section is not None:
            with faults.noted():
                open_metric(name, section, f"val.metrics.{name}")
