"""Scoring a data set, divided among the ranks."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..images import SUFFIXES, Photo, png_names, shrink, side_by_side, to_array, write_photo
from ..inference import NonFiniteError, Restorer
from ..metrics.choosing import metrics_for
from ..metrics.scoring import Metric, Sample, Scores
from ..metrics.settings import ValidationSettings
from ..utils import ranks
from ..utils.errors import CasdyfError
from ..utils.files import replacing
from ..utils.progress import track
from ..utils.stopping import StopRequest
from .normalisation import in_unit_range

logger = logging.getLogger("basicsr")
_PREVIEWS, _PREVIEW_SIDE = 4, 320  # a long run keeps hundreds of each in its TensorBoard log


@dataclass(frozen=True)
class _Scored:
    hazy_path: str
    clear_path: str | None
    has_clear: bool
    values: dict[str, np.ndarray] | None
    """None if the network's result was not finite."""
    warnings: Sequence[str] = ()
    preview: np.ndarray | None = None


@dataclass
class Validation:
    restorer: Restorer
    settings: ValidationSettings
    training: bool
    picture_folder: Path | None
    metrics: dict[str, Metric] = field(default_factory=dict, init=False)
    """After `run`: those that scored the set."""
    pictures: list[np.ndarray] = field(default_factory=list, init=False)
    """After `run`, in training: a few small RGB pictures, each of the hazy image, the result and the clear one."""
    _scored: list[_Scored] = field(default_factory=list, init=False)
    _unnamed: dict[int, Path] = field(default_factory=dict, init=False)

    def run(self, dataset: Any, stop: StopRequest) -> list[tuple[str, Scores]]:
        """Return each image's path and scores, on every rank. They are of no use if any rank set `stop`."""
        indices: Iterable[int] = range(ranks.rank(), len(dataset), ranks.world_size())
        if self.settings.pbar and ranks.rank() == 0:
            indices = track(indices, dataset.opt["name"])
        name, own = dataset.opt["name"], {}
        metrics = cache(partial(metrics_for, self.settings.metrics, set_name=name))
        try:
            for index in indices:
                if stop.reason is not None:
                    break
                own[index] = self._score(dataset, index, metrics)
        except CasdyfError as error:
            stop.reason = error
        scored = dict(sorted(entry for share in ranks.gather(own) for entry in share.items()))
        try:
            self._name_saved_results(scored)
        except CasdyfError as error:
            stop.reason = error
        if stop.reason is not None:
            return []

        self._scored = list(scored.values())
        self.metrics = metrics(all(image.has_clear for image in self._scored))
        self.pictures = [image.preview for image in scored.values() if image.preview is not None]
        if left_out := [key for key, x in self.settings.metrics.items() if x is not None and key not in self.metrics]:
            logger.info(f"{name} is not scored by {', '.join(left_out)}: it has no clear images, or is not in `sets`.")
        for warning in (warning for image in self._scored for warning in image.warnings):
            logger.warning(warning)
        return [(image.hazy_path, self._image_scores(image)) for image in self._scored]

    def set_scores(self) -> dict[str, float]:
        """After `run`: the scores of the whole set, and their parts. They are NaN if any result was not finite."""
        values = [image.values for image in self._scored if image.values is not None]
        if len(values) < len(self._scored):
            return dict.fromkeys(self.metrics, math.nan)
        scores = (metric.set_scores([its[name] for its in values]) for name, metric in self.metrics.items())
        return {name: score for its in scores for name, score in its.items()}

    def _image_scores(self, image: _Scored) -> Scores:
        if image.values is None:
            return dict.fromkeys(self.metrics, math.nan)
        return {name: metric.image_score(image.values[name]) for name, metric in self.metrics.items()}

    def _score(self, dataset: Any, index: int, metrics: Callable[[bool], dict[str, Metric]]) -> _Scored:
        item = dataset[index]
        path, has_clear = item.get("lq_path", str(index)), "gt" in item
        hazy = in_unit_range(item["lq"], dataset.opt)
        clear = in_unit_range(item["gt"], dataset.opt) if has_clear else None
        try:
            result = self.restorer(hazy[None])[0]
        except CasdyfError as error:
            if self.training and isinstance(error, NonFiniteError):  # BatchNorm's statistics may yet settle
                return _Scored(path, item.get("gt_path"), has_clear, None)
            raise CasdyfError(f"{path}: {error}") from error
        if self.picture_folder is not None and (not self.training or index < self.settings.max_saved_images):
            if "result_name" in item:
                target = self._target(item["result_name"])
            else:
                target = self._unnamed[index] = self.picture_folder / f".unnamed-{index}.png"
            write_photo(target, Photo(to_array(result)))
        sample = Sample(result, hazy, clear, _name_in_set(path, dataset.opt), self.restorer.device)
        warnings = [
            x for metric in metrics(has_clear).values() for x in metric.check_image(sample.name, *hazy.shape[1:])
        ]
        values = {name: metric.value(sample) for name, metric in metrics(has_clear).items()}
        previewed = self.training and index % math.ceil(len(dataset) / _PREVIEWS) == 0
        preview = _preview(hazy, result, clear) if previewed else None
        return _Scored(path, item.get("gt_path"), has_clear, values, warnings, preview)

    def _name_saved_results(self, scored: dict[int, _Scored]) -> None:
        """Rename the results of other people's data sets, whose paths are known only once all items are read."""
        if not self._unnamed:
            return
        names = dict(zip(scored, _result_names(list(scored.values())), strict=True)) if scored else {}
        for index, saved in self._unnamed.items():
            if index in names:
                with replacing(self._target(names[index])) as target:
                    saved.replace(target)
            saved.unlink(missing_ok=True)

    def _target(self, name: str) -> Path:
        suffix = f"_{self.settings.suffix}" if self.settings.suffix else ""
        return Path(self.picture_folder or "", f"{name.removesuffix('.png')}{suffix}.png")


def _name_in_set(path: str, options: dict[str, Any]) -> str:
    root = Path(options.get("dataroot_lq") or "").expanduser()
    return (Path(path).relative_to(root) if Path(path).is_relative_to(root) else Path(path)).as_posix()


def _result_names(images: Sequence[_Scored]) -> list[str]:
    """A PNG name for each image and no other: its path from the folder that all share."""
    paths = [image.hazy_path for image in images]
    if len(set(paths)) < len(paths):  # with a meta_info file, BasicSR keeps the sub-folders of the clear images only
        paths = [image.clear_path or image.hazy_path for image in images]
    files = [Path(os.path.normpath(Path(path).absolute())) for path in paths]
    shared = os.path.commonpath([file.parent for file in files])
    # An LMDB's keys have no extension, but may hold a dot.
    names = png_names(
        [file.relative_to(shared).as_posix() + ("" if file.suffix.lower() in SUFFIXES else ".png") for file in files]
    )
    uses = Counter(name.casefold() for name in names)
    return [
        name if uses[name.casefold()] == 1 else f"{name.removesuffix('.png')}.{index}.png"
        for index, name in enumerate(names)
    ]


def _preview(*images: Tensor | None) -> np.ndarray:
    return side_by_side([shrink(to_array(image), _PREVIEW_SIDE) for image in images if image is not None])
