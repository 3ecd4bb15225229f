"""Building the metrics that a user names."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from torch import Tensor

from ..images import to_array
from ..utils.checked import check_arguments, unknown
from ..utils.errors import CasdyfError
from ..utils.registries import arguments_of, registered
from . import METRICS, detection, library
from .real_haze import import_fade
from .scoring import Better, Metric, Sample
from .settings import DEFAULT_METRICS

Sections = Mapping[str, Mapping[str, Any] | None]
_NIQE = "calculate_niqe"
_NIQE_BLOCK = 96
_FADE = "calculate_dehaze_fade"
_SHORT_NAMES = DEFAULT_METRICS | {
    "ssim_uniform": {"type": "calculate_dehaze_ssim", "variant": "uniform"},
    "ciede2000": {"type": "calculate_dehaze_ciede2000"},
    "niqe": {"type": _NIQE},
    "fade": {"type": _FADE},
    "crushed": {"type": "calculate_dehaze_crushed", "against": "input"},
    "psnr_input": {"type": "calculate_dehaze_psnr", "against": "input"},
}
_HIGHER = ("dehaze_psnr", "dehaze_ssim", "psnr", "psnr_pt", "ssim", "ssim_pt")
_BETTER: dict[str, Better] = {f"calculate_{name}": "higher" for name in _HIGHER}
_BETTER |= dict.fromkeys(("calculate_dehaze_ciede2000", "calculate_dehaze_crushed", _FADE, _NIQE), "lower")


def metrics_for(
    sections: Sections, has_clear: bool, at: str = "val.metrics", set_name: str | None = None
) -> dict[str, Metric]:
    """Build the metrics of `sections` that can score a set. If none can, use NIQE, unless it is set to `~`."""
    asked = {name: section for name, section in sections.items() if section is not None}
    meant = [name for name, section in asked.items() if set_name is None or set_name in _sets(section, [set_name])]
    opened = {name: open_metric(name, asked[name], f"{at}.{name}") for name in meant}
    usable = {name: metric for name, metric in opened.items() if has_clear or not metric.needs_clear}
    if opened and not usable and "niqe" not in sections:
        return {"niqe": open_metric("niqe", {}, at)}
    return usable


def _sets(section: Mapping[str, Any], default: list[str]) -> list[str]:
    sets = section.get("sets", default)
    return list(map(str, sets if isinstance(sets, list) else [sets]))


def is_detection(name: str, section: Mapping[str, Any] | None) -> bool:
    """Whether this is our `map50`. A registered function of that name is the user's own."""
    kind = None if section is None else section.get("type", name)
    return kind == detection.TYPE and not {kind, f"calculate_{kind}"} & registered("METRIC").keys()


def open_metric(name: str, section: Mapping[str, Any], at: str) -> Metric:
    """Build one metric. Its `type`, or else `name`, is a registered function, a short name, or a metric of pyiqa."""
    import_module("basicsr.metrics")  # that fills the registry, with ours too
    functions = registered("METRIC")
    kind = str(section.get("type", name))
    if kind not in functions and kind in _SHORT_NAMES:
        section = _SHORT_NAMES[kind] | {key: value for key, value in section.items() if key != "type"}
        kind = section["type"]
    arguments = {key: value for key, value in arguments_of(section).items() if key not in ("against", "sets")}
    if (against := section.get("against", "clear")) not in ("clear", "input"):
        raise CasdyfError(f"{at}.against: expected clear or input, not {against!r}")
    if found := next((key for key in (kind, f"calculate_{kind}") if key in functions), None):
        metric = _from_registry(found, functions[found], arguments, at)
    elif kind == detection.TYPE:
        metric = detection.MeanAveragePrecision(arguments, at)
    elif library.has_metric(kind, at):
        metric = library.open_metric(kind, arguments, at)
    else:
        raise CasdyfError(
            f"{at}: {unknown('type', kind, [*_SHORT_NAMES, detection.TYPE, *functions])} (your own metrics need "
            f"custom_imports or --import; LPIPS, BRISQUE, MUSIQ and the like need {library.INSTALL})"
        )
    metric.name, metric.better = name, section.get("better", metric.better)
    if metric.better not in ("higher", "lower", None):
        raise CasdyfError(f"{at}.better: expected higher or lower, not {metric.better!r}")
    if against == "input":
        metric.needs_clear, metric.against_input = False, True
    return metric


def _from_registry(kind: str, function: Callable[..., Any], arguments: dict[str, Any], at: str) -> Metric:
    """Wrap a registered function, which BasicSR would call with `img`, `img2` and its section's arguments."""
    parameters = inspect.signature(function).parameters
    required = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
    if "crop_border" in required:
        arguments = {"crop_border": 0, **arguments}
    check_arguments(function, arguments, at, supplied=("img", "img2", "image_name"))
    takes_clear = "img2" in parameters or any(x.kind == x.VAR_KEYWORD for x in parameters.values())

    def converted(image: Tensor) -> Tensor | np.ndarray:
        if function in METRICS:
            return image
        return image[None].clone() if kind.endswith("_pt") else to_array(image)[..., ::-1].copy()

    def measure(sample: Sample) -> Any:
        if kind == _NIQE:
            return _niqe(function, converted(sample.result), arguments)
        inputs: dict[str, Any] = {"img": converted(sample.result)}
        if takes_clear and sample.clear is not None:
            inputs["img2"] = converted(sample.clear)
        if "image_name" in parameters:
            inputs["image_name"] = sample.name
        return function(**inputs, **arguments)

    inner = getattr(function, "func", function)  # of a functools.partial
    better = getattr(function, "better", getattr(inner, "better", _BETTER.get(getattr(inner, "__name__", kind))))
    summarize = getattr(function, "summarize", getattr(inner, "summarize", None))
    worker = import_fade() if kind == _FADE else function  # a missing extra shows now, not at the first validation
    return Metric(measure, "img2" in required, better, worker, arguments, summarize)


def _niqe(function: Callable[..., float], image: Any, arguments: dict[str, Any]) -> float:
    if math.prod(max(side - 2 * arguments["crop_border"], 0) // _NIQE_BLOCK for side in image.shape[:2]) < 2:
        raise CasdyfError(
            f"is too small for NIQE, which needs two blocks of {_NIQE_BLOCK}×{_NIQE_BLOCK}. Name other metrics, "
            "or switch it off with `niqe: ~` among them."
        )
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return function(img=image, **arguments)
    except np.linalg.LinAlgError:  # a flat image, such as a black frame, has no NIQE
        return math.nan
