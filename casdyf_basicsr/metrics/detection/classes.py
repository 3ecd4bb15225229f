"""Which of the detector's classes each class of the labels is."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from ...utils.checked import unknown
from ...utils.errors import Faults
from .labels import LabelSet

_VOC_TO_COCO = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def _normalised(name: str) -> str:
    """Spell a class so that `Dining Table` and `diningtable` agree, and VOC's names with COCO's."""
    name = re.sub(r"[\W_]", "", name.casefold())
    return _VOC_TO_COCO.get(name, name)


def _as_mapping(classes: Any) -> Any:
    """Expand `motor=motorcycle,sign=`."""
    if not isinstance(classes, str):
        return classes
    if not all("=" in part for part in classes.split(",")):
        raise ValueError(f"expected LABEL=CLASS,LABEL=CLASS and so on, not {classes!r}")
    entries = [part.rsplit("=", 1) for part in classes.split(",")]
    _each_once([name for name, _ in entries])  # now, since a dict would keep only the last
    return dict(entries)


def _each_once(names: Iterable[str]) -> Iterable[str]:
    seen = set()
    for name in names:
        if _normalised(name) in seen:
            raise ValueError(f"the class {name!r} is given twice")
        seen.add(_normalised(name))
    return names


Classes = Annotated[dict[str, str | None], BeforeValidator(_as_mapping), AfterValidator(_each_once)]


def map_classes(labels: LabelSet, given: Classes, detectable: Mapping[int, str]) -> dict[str, int | None]:
    """Return the detector's number for each class of the labels, or None to leave it out."""
    files = {label.name: image.file for image in labels.images.values() for label in image.labels}
    known = {*files, *labels.listed_classes}
    origin = f" (the labels' names are from {labels.names_file})" if labels.names_file else ""
    numbers = {_normalised(name): number for number, name in detectable.items()}
    faults = Faults()
    for name, target in given.items():
        if _normalised(name) not in map(_normalised, known):
            faults.add(f"--classes: the labels have no such class{origin}: {unknown('class', name, known)}")
        elif target and _normalised(target) not in numbers:
            problem = unknown("class", target, set(detectable.values()))
            faults.add(f"--classes {name}={target}: the detector has no such class: {problem}")
    faults.raise_any()

    targets = {_normalised(name): target for name, target in given.items()}
    classes = {}
    for name, file in files.items():
        target = targets.get(_normalised(name), name or "?")
        classes[name] = numbers.get(_normalised(target)) if target else None
        if target and classes[name] is None:
            problem = unknown("class", target, set(detectable.values()))
            if target.isdecimal():
                problem = f"class {name} has no name"
                if not labels.names_file:
                    problem += ", since no classes.txt lies in or beside the labels' folder"
            advice = f"Map it with --classes '{name}=CLASS', or leave it out with '{name}='."
            faults.add(f"{file}: {problem}{origin}. {advice}")
    faults.raise_any()
    return classes
