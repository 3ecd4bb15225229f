"""Checking the `datasets` section."""

from collections.abc import Iterator
from typing import Any

from ..data.image_sets import settings_class
from ..data.paired_dataset import PairedSettings
from ..data.settings import HazeSettings, LoaderSettings, phase_of
from ..utils.checked import try_check
from ..utils.errors import Faults
from ..utils.registries import lookup
from .unread import unread_in_set


def check_datasets(sections: Any, is_train: bool, faults: Faults) -> dict[str, LoaderSettings]:
    """Return the settings of those sets that have any, and add the faults to `faults`."""
    sections = sections if isinstance(sections, dict) else {}
    given = {str(key): section for key, section in sections.items() if section is not None}
    if not given or (is_train and "train" not in given):
        faults.add(f"datasets.{'train' if is_train else 'test'}: Field required")
    checked: dict[str, LoaderSettings] = {}
    for key, section in given.items():
        settings = _check_set(key, section, is_train, faults)
        if settings is None:
            continue
        if not settings.is_training and any(x.name == settings.name and not x.is_training for x in checked.values()):
            faults.add(f"datasets.{key}.name: another set is called {settings.name!r} too")
        faults.add(*_faults_in_its_place(key, settings), *unread_in_set(key, settings))
        checked[key] = settings
    return checked


def _check_set(key: str, section: Any, is_train: bool, faults: Faults) -> LoaderSettings | None:
    at = f"datasets.{key}"
    phase = phase_of(key)
    if not isinstance(section, dict):
        faults.add(f"{at}: expected a section with a type, or ~ for none, not {section!r}")
        return None
    if phase not in ("val", "train" if is_train else "test"):
        faults.add(f"{at}: a training file has train, train_2, ..., val, val_2, ...; a test file test, test_2, ...")
    if section.get("phase", phase) != phase:
        faults.add(f"{at}.phase: BasicSR takes it from the section's name, so it is {phase}")
    with faults.noted():
        lookup("DATASET", section.get("type"), at)
    return try_check(settings_class(section.get("type")), {"name": key, **section, "phase": phase}, at, faults)


def _faults_in_its_place(key: str, settings: LoaderSettings) -> Iterator[str]:
    at = f"datasets.{key}"
    if settings.is_training and isinstance(settings, HazeSettings) and settings.gt_size is None:
        yield f"{at}.gt_size: Field required"
    if key == "train" and isinstance(settings, PairedSettings) and settings.dataroot_gt is None:
        yield f"{at}: training needs dataroot_gt"
    if key != "train" and settings.frozen_batch_norm:
        yield f"{at}.frozen_batch_norm: set it in datasets.train, since it holds for the whole step"
    if not isinstance(settings, HazeSettings) and getattr(settings, "image_scales", None):
        yield f"{at}.image_scales: only PairedHazeDataset and SyntheticHazeDataset shrink their images"
