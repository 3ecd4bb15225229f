"""Reading bounding boxes in the formats of Pascal VOC, YOLO and COCO."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import splitext
from typing import NamedTuple
from xml.etree import ElementTree

import yaml

from ...images import SUFFIXES, list_images
from ...utils.errors import CasdyfError, one_line

_CLASS_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")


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


def image_key(name: str) -> str:
    """Return an image's name as labels are filed under it. An LMDB's keys have no extension, but may hold a dot."""
    stem, suffix = splitext(name := name.replace("\\", "/").casefold())
    return stem if suffix in SUFFIXES else name


def read_labels(path: Path) -> dict[str, ImageLabels]:
    """Read a COCO file, or a folder of VOC files, of YOLO files or with one COCO file. The keys are `image_key`s."""
    if path.is_file():
        return _coco(path)
    if voc := list_images(path, [".xml"]):
        return {splitext(name)[0].casefold(): _voc(path / name) for name in voc}
    if len(coco := list_images(path, [".json"])) == 1 and not (path / _CLASS_FILES[0]).exists():
        return _coco(path / coco[0])
    if yolo := [name for name in list_images(path, [".txt"]) if Path(name).name.lower() not in _CLASS_FILES]:
        names = _yolo_class_names(path)
        return {splitext(name)[0].casefold(): _yolo(path / name, names) for name in yolo}
    raise CasdyfError(f"{path} holds neither VOC's .xml files, nor YOLO's .txt files, nor one COCO .json file.")


@contextmanager
def _reading(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SyntaxError, yaml.YAMLError) as error:
        raise CasdyfError(f"Cannot read {file} as {kind}: {type(error).__name__}: {one_line(error)}") from error


def _numbers(values: list) -> list[float]:
    if len(values) != 4 or None in values or not all(map(math.isfinite, numbers := [float(x) for x in values])):
        raise ValueError(f"a box needs four numbers, not {values}")
    return numbers


def _voc(file: Path) -> ImageLabels:
    with _reading(file, "Pascal VOC labels"):
        if (root := ElementTree.parse(file).getroot()).tag != "annotation":
            raise ValueError(f"expected <annotation>, not <{root.tag}>")
        width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
        image = ImageLabels(file, (width, height) if width and height else None)
        for entry in root.iterfind("object"):
            corners = _numbers([entry.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")])
            difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
            image.labels.append(Label(entry.findtext("name", "").strip(), corners, difficult))
        return image


def _yolo(file: Path, names: dict[int, str]) -> ImageLabels:
    """A class without a name goes by its number."""
    image = ImageLabels(file, None, in_pixels=False)
    with _reading(file, "YOLO labels"):
        for number, *box in filter(None, map(str.split, file.read_text("utf-8-sig").splitlines())):
            x, y, width, height = _numbers(box)
            corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            image.labels.append(Label(names.get(kind := int(float(number)), str(kind)), corners))
    return image


def _yolo_class_names(folder: Path) -> dict[int, str]:
    """Read the nearest list of classes. Ultralytics keeps it two folders above `labels/val`."""
    places = (place / name for place in (folder, *folder.absolute().parents[:2]) for name in _CLASS_FILES)
    if (file := next(filter(Path.is_file, places), None)) is None:
        return {}
    with _reading(file, "YOLO's class names"):
        text = file.read_text("utf-8-sig")
        names = yaml.safe_load(text)["names"] if file.suffix == ".yaml" else text.splitlines()
        return {int(n): str(x).strip() for n, x in (names.items() if isinstance(names, dict) else enumerate(names))}


def _coco(file: Path) -> dict[str, ImageLabels]:
    with _reading(file, "COCO labels"):
        content = json.loads(file.read_bytes())
        names = {category["id"]: str(category["name"]) for category in content["categories"]}
        images = {x["id"]: ImageLabels(file, (x["width"], x["height"])) for x in content["images"]}
        for entry in content["annotations"]:
            left, top, width, height = _numbers(entry["bbox"])
            corners, crowd = [left, top, left + width, top + height], bool(entry.get("iscrowd"))
            images[entry["image_id"]].labels.append(Label(names[entry["category_id"]], corners, crowd=crowd))
        by_name = {image_key(x["file_name"]): images[x["id"]] for x in content["images"]}
        if not len(by_name) == len(images) == len(content["images"]):
            raise ValueError("two images have one id or one name")
        return by_name
