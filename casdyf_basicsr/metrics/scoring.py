"""Scoring one result with any registered metrics."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from ..images import to_array
from ..utils.errors import CasdyfError, one_line
from ..utils.registries import arguments_of, lookup
from . import calculate_dehaze_psnr, calculate_dehaze_ssim

Metrics = Mapping[str, Mapping[str, Any]]
Scores = dict[str, float]
_NIQE = "calculate_niqe"
_NIQE_BLOCK = 96


def usable_metrics(metrics: Mapping[str, Mapping[str, Any] | None], has_clear: bool) -> Metrics:
    chosen = {name: metric for name, metric in metrics.items() if metric is not None}
    if has_clear:
        return chosen
    return {name: m for name, m in chosen.items() if m["type"] == _NIQE} or {"niqe": {"type": _NIQE, "crop_border": 0}}


def lower_is_better(metric: Mapping[str, Any]) -> bool:
    return metric.get("better", "lower" if metric["type"] == _NIQE else "higher") == "lower"


def score(result: Tensor, clear: Tensor | None, metrics: Metrics, path: str) -> Scores:
    """Of 3×H×W images. BasicSR's own metrics get what they expect: 8-bit BGR, or a batch for the `_pt` ones."""
    scores = {}
    for name, metric in metrics.items():
        function = lookup("METRIC", metric["type"], f"val.metrics.{name}")
        images: list[Any] = [result] if clear is None or metric["type"] == _NIQE else [result, clear]
        if metric["type"] == _NIQE and (result.shape[1] // _NIQE_BLOCK) * (result.shape[2] // _NIQE_BLOCK) < 2:
            raise CasdyfError(f"{path} is too small for NIQE, which needs two blocks of {_NIQE_BLOCK}×{_NIQE_BLOCK}.")
        if metric["type"].endswith("_pt"):
            images = [image[None] for image in images]
        elif function not in (calculate_dehaze_psnr, calculate_dehaze_ssim):
            images = [np.ascontiguousarray(to_array(image)[..., ::-1]) for image in images]
        try:
            scores[name] = float(function(**dict(zip(("img", "img2"), images, strict=False)), **arguments_of(metric)))
        except ValueError as error:
            raise CasdyfError(f"Cannot compute {name} for {path}: {one_line(error)}.") from error
    return scores


def averages(rows: Sequence[Scores]) -> Scores:
    return {name: fmean(row[name] for row in rows) for name in rows[0]}
