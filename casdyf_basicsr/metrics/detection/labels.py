"""Reading bounding boxes in the formats of Pascal VOC, YOLO and COCO."""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os.path import normpath
from pathlib import Path
from posixpath import splitext
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml

from ...images import SUFFIXES, list_images
from ...utils.errors import CasdyfError, one_line

# The files that hold YOLO's class names.
_NAME_LISTS = ("classes.txt", "obj.names")
_DESCRIPTIONS = ("data.yaml", "dataset.yaml")


class Label(NamedTuple):
    name: str
    corners: list[float]
    """Left, top, right and bottom."""
    difficult: bool = False
    crowd: bool = False


@dataclass
class ImageLabels:
    file: Path
    size: tuple[float, float] | None
    """The width and height of the image that was labelled, if the file says."""
    labels: list[Label] = field(default_factory=list)
    in_pixels: bool = True
    """YOLO's boxes are fractions of the image."""


@dataclass
class LabelSet:
    images: dict[str, ImageLabels]
    """By `image_key`."""
    listed_classes: Collection[str] = ()
    """Those that the files declare, even if no box has them."""
    names_file: Path | None = None
    """Where YOLO's class names were read."""


def image_key(name: str) -> str:
    """Return an image's name as labels are filed under it. An LMDB's keys have no extension, but may hold a dot."""
    name = name.replace("\\", "/").casefold()
    stem, suffix = splitext(name)
    return stem if suffix in SUFFIXES else name


def read_labels(path: Path) -> LabelSet:
    """Read a COCO file, or a folder of VOC files, of YOLO files or with one COCO file."""
    if path.is_file():
        return _coco(path)
    if voc := list_images(path, [".xml"]):
        images = {splitext(name)[0].casefold(): _voc(path / name) for name in voc}
        _refuse_fractions(images.values(), path)
        return LabelSet(images)
    coco = list_images(path, [".json"])
    if len(coco) == 1 and not (path / "classes.txt").exists():
        return _coco(path / coco[0])
    if yolo := [name for name in list_images(path, [".txt"]) if _holds_yolo_labels(path / name)]:
        names_file, names = _yolo_class_names(path)
        images = {splitext(name)[0].casefold(): _yolo(path / name, names) for name in yolo}
        return LabelSet(images, list(names.values()), names_file)
    raise CasdyfError(f"{path} holds neither VOC's .xml files, nor YOLO's .txt files, nor one COCO .json file.")


@contextmanager
def _reading(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SyntaxError, yaml.YAMLError) as error:
        raise CasdyfError(f"Cannot read {file} as {kind}: {type(error).__name__}: {one_line(error)}") from error


def _numbers(values: list) -> list[float]:
    if len(values) == 4 and None not in values:
        numbers = [float(value) for value in values]
        if all(map(math.isfinite, numbers)):
            return numbers
    raise ValueError(f"a box needs four numbers, not {values}")


def _voc(file: Path) -> ImageLabels:
    with _reading(file, "Pascal VOC labels"):
        root = ElementTree.parse(file).getroot()
        if root.tag != "annotation":
            raise ValueError(f"expected <annotation>, not <{root.tag}>")
        width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
        image = ImageLabels(file, (width, height) if width and height else None)
        for entry in root.iterfind("object"):
            sides = [entry.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
            left, top, right, bottom = _numbers(sides)
            corners = [left - 1, top - 1, right, bottom]  # VOC names the first and the last pixel, counting from 1
            difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
            image.labels.append(Label(entry.findtext("name", "").strip(), corners, difficult))
        return image


def _holds_yolo_labels(file: Path) -> bool:
    """Tell labels from the other text files of an export: class names, read-me files, and lists of images."""
    if file.name.lower() in _NAME_LISTS or file.name.lower().startswith("readme."):
        return False
    with _reading(file, "YOLO labels"):
        return splitext(file.read_text("utf-8-sig", "replace").rstrip())[1].lower() not in SUFFIXES


def _yolo(file: Path, names: dict[int, str]) -> ImageLabels:
    """Read one image's boxes or polygons. A class without a name goes by its number."""
    image = ImageLabels(file, None, in_pixels=False)
    with _reading(file, "YOLO labels"):
        for number, *shape in filter(None, map(str.split, file.read_text("utf-8-sig").splitlines())):
            kind = int(float(number))
            image.labels.append(Label(names.get(kind, str(kind)), _yolo_corners(shape)))
    return image


def _yolo_corners(shape: list[str]) -> list[float]:
    """Return the corners of a box, given by its centre and size, or of the box around a polygon's points."""
    if len(shape) >= 6 and len(shape) % 2 == 0:
        points = np.array(shape, float).reshape(-1, 2)
        return _numbers([*points.min(0).tolist(), *points.max(0).tolist()])
    x, y, width, height = _numbers(shape)
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _yolo_class_names(folder: Path) -> tuple[Path | None, dict[int, str]]:
    """Return the file that names the classes, and its names. Those in `folder` go before those above it."""
    parent, grandparent = (Path(normpath(folder / up)) for up in ("..", "../.."))
    inside = [folder / name for name in _NAME_LISTS + _DESCRIPTIONS]
    above = [parent / name for name in _NAME_LISTS + _DESCRIPTIONS]
    # Ultralytics keeps its file two folders above `labels/val`. A plain list so far up may well be another set's.
    above += [grandparent / name for name in _DESCRIPTIONS]
    files = list(filter(Path.is_file, inside)) or list(filter(Path.is_file, above))
    if not files:
        return None, {}
    names = _class_names_in(files[0])
    for other in files[1:]:
        if _class_names_in(other) != names:
            raise CasdyfError(f"{files[0]} and {other} name the classes differently. Keep the right one in {folder}.")
    return files[0], names


def _class_names_in(file: Path) -> dict[int, str]:
    with _reading(file, "YOLO's class names"):
        text = file.read_text("utf-8-sig")
        content = yaml.safe_load(text) if file.suffix == ".yaml" else {"names": text.rstrip().splitlines()}
        if "kpt_shape" in content:
            raise ValueError("its labels hold keypoints, which would pass for polygons")
        names = content["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): str(name).strip() for number, name in numbered}


def _coco(file: Path) -> LabelSet:
    with _reading(file, "COCO labels"):
        content = json.loads(file.read_bytes())
        names = {category["id"]: str(category["name"]) for category in content["categories"]}
        images = {image["id"]: ImageLabels(file, _coco_size(image)) for image in content["images"]}
        for entry in content["annotations"]:
            left, top, width, height = _numbers(entry["bbox"])
            corners = [left, top, left + width, top + height]
            label = Label(names[entry["category_id"]], corners, crowd=bool(entry.get("iscrowd")))
            images[entry["image_id"]].labels.append(label)
        by_name = {image_key(x["file_name"]): images[x["id"]] for x in content["images"]}
        if not len(by_name) == len(images) == len(content["images"]):
            raise ValueError("two images have one id or one name")
    _refuse_fractions(images.values(), file)
    return LabelSet(by_name, list(names.values()))


def _coco_size(image: dict[str, Any]) -> tuple[float, float]:
    width, height = image.get("width"), image.get("height")
    if not (isinstance(width, int | float) and isinstance(height, int | float)):
        given = f"{json.dumps(width)} and {json.dumps(height)}"
        raise ValueError(f"the width and height of {image['file_name']} must be numbers, not {given}")
    return width, height


def _refuse_fractions(images: Iterable[ImageLabels], path: Path) -> None:
    corners = [corner for image in images for label in image.labels for corner in label.corners]
    if corners and max(corners) <= 2:  # a fraction for the start, plus one for the size
        raise CasdyfError(f"The boxes in {path} are fractions of their images, but its format counts in pixels.")
