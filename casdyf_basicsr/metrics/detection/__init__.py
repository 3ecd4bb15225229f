"""The metric `map50`: how well one fixed detector finds the labelled objects in a method's results."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import Field

from ...images import to_array
from ...utils.checked import Checked, check
from ...utils.errors import CasdyfError
from ...utils.hashing import digest
from ..registry import ShortName, add_short_name
from ..scoring import DrawnBox, Metric, Sample
from .average_precision import CLASS, average_precisions, match
from .classes import Classes, map_classes
from .detector import DEFAULT, load_detector
from .labels import ImageLabels, image_key, read_labels

TYPE = "map50"
_DRAWN_CONFIDENCE = 0.5
_SLACK = 1.01  # many VOC files count pixels from 0 after all, and YOLO's fractions are rounded
_MAX_SIZE = 4096

add_short_name(TYPE, ShortName(TYPE, label="mAP50"))


class DetectionSettings(Checked):
    labels: str = Field(min_length=1)
    """A folder of VOC or YOLO labels, or a COCO file."""
    classes: Classes = Field(default_factory=dict)
    """The detector's name for a class of the labels. None leaves the class out."""
    detector: str = DEFAULT
    size: int | None = Field(None, gt=0, le=_MAX_SIZE)


class MeanAveragePrecision(Metric):
    def __init__(self, arguments: Mapping[str, Any], at: str) -> None:
        settings = check(DetectionSettings, arguments, at)
        self._root = Path(settings.labels).expanduser()
        labels = read_labels(self._root)
        self._labels = labels.images
        self._by_file_name = defaultdict(list)
        for key in self._labels:
            self._by_file_name[key.rpartition("/")[2]].append(key)
        self._images: dict[str, str] = {}
        self._detector = load_detector(settings.detector, settings.size)
        self._classes = map_classes(labels, settings.classes, self._detector.classes)
        contents = {"hash": digest(self._detector.hash, self._classes, self._labels)}
        super().__init__(
            self._match,
            needs_clear=False,
            better="higher",
            function=type(self),
            arguments=contents,
            summarize=self._summarize,
        )
        self.description = f"that of {settings.detector}, on the labels in {settings.labels}"
        self._notes = [f"The names of the labels' classes are from {labels.names_file}."] if labels.names_file else []

    def _labels_of(self, name: str) -> ImageLabels:
        """Find an image's labels by its path in the set. Failing that, either side may have more folders in front."""
        key = image_key(name)
        if key in self._labels:
            keys = [key]
        else:
            namesakes = self._by_file_name[key.rpartition("/")[2]]
            keys = [other for other in namesakes if other.endswith(f"/{key}") or key.endswith(f"/{other}")]
        if len(keys) != 1:
            found = f"could have the labels of {' or '.join(keys[:2])}" if keys else "has no labels"
            raise CasdyfError(f"{name} {found} in {self._root}. An image without objects needs an empty entry.")
        owner = self._images.setdefault(keys[0], name)
        if owner != name:
            raise CasdyfError(f"{owner} and {name} would have the same labels, in {self._labels[keys[0]].file}.")
        return self._labels[keys[0]]

    def _boxes(self, name: str, height: int, width: int) -> np.ndarray:
        """Return an image's labels as `match` takes them."""
        image = self._labels_of(name)
        if image.size not in (None, (width, height)):
            raise CasdyfError(
                "{} is {}×{}, but {} labels it at {:g}×{:g}.".format(name, width, height, image.file, *image.size)
            )
        scale = np.array(1 if image.in_pixels else [width, height] * 2)
        rows = []
        for label in image.labels:
            kind = self._classes[label.name]
            if kind is not None:
                rows.append([kind, label.difficult, *(scale * label.corners), label.crowd])
        return np.array(rows, float).reshape(-1, 7)

    def check_image(self, name: str, height: int, width: int) -> list[str]:
        warnings = list(self._notes)
        for kind, _, left, top, right, bottom, _ in self._boxes(name, height, width).tolist():
            box = f"{self._detector.classes[int(kind)]} from ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f})"
            box = f"{name}, of {width}×{height}: the {box} in {self._labels_of(name).file}"
            has_centre_inside = 0 <= (left + right) / 2 <= width and 0 <= (top + bottom) / 2 <= height
            if left > right or top > bottom or not has_centre_inside:
                raise CasdyfError(f"{box} lies outside the image, or has its corners swapped.")
            if max(-left, -top, right - width, bottom - height) > _SLACK:
                warnings.append(f"{box} reaches outside the image. It counts as it is.")
        return warnings

    def _match(self, sample: Sample) -> np.ndarray:
        rgb = to_array(sample.result)
        key = self._detector.hash, sample.device.type, rgb.shape, rgb.tobytes()
        detections = sample.cached(key, lambda: self._detector(rgb, sample.device))
        labelled = np.isin(detections[:, CLASS], [kind for kind in self._classes.values() if kind is not None])
        return match(detections[labelled], self._boxes(sample.name, *rgb.shape[:2]))

    def _summarize(self, matches: Sequence[np.ndarray]) -> dict[str, float]:
        by_class = {self._detector.classes[kind]: value for kind, value in average_precisions(matches).items()}
        return {"all classes": fmean(by_class.values() or [math.nan]), **by_class}

    def boxes(self, value: np.ndarray) -> list[DrawnBox]:
        boxes = []
        for kind, confidence, left, top, right, bottom, matched in value.tolist():
            name = self._detector.classes[int(kind)]
            corners = left, top, right, bottom
            if math.isnan(confidence):
                boxes.append(DrawnBox("label", name, corners))
            elif confidence >= _DRAWN_CONFIDENCE:
                boxes.append(DrawnBox("right" if matched else "wrong", f"{name} {confidence:.2f}", corners))
        return boxes
