"""LPIPS, BRISQUE, MUSIQ and the other metrics of pyiqa (IQA-PyTorch), an optional extra."""

import json
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from ..utils.errors import CasdyfError, one_line
from .scoring import Better, Metric, Sample

INSTALL = 'pip install ".[iqa]"'
_PREFIX = "pyiqa_"  # for a name that is also one of ours
_ACRONYMS = ("lpips", "brisque", "musiq", "piqe", "dists", "gmsd")
LABELS = {name: name.upper() for name in _ACRONYMS}


def has_metric(kind: str, at: str) -> bool:
    if find_spec("pyiqa") is None:
        return False
    try:
        import pyiqa
    except ImportError as error:
        raise CasdyfError(f"{at}: cannot look for {kind!r} in pyiqa: {one_line(error)}") from error
    return kind.removeprefix(_PREFIX) in pyiqa.list_models()


def open_metric(kind: str, arguments: dict[str, Any], at: str) -> Metric:
    """Build the metric now, so that a failed download shows before any training or scoring."""
    name = kind.removeprefix(_PREFIX)
    as_json = json.dumps(arguments, sort_keys=True)  # a dict can't be the key of a cache
    try:
        model = _model(name, as_json, torch.device("cpu"))
    except Exception as error:  # downloading, unpickling and each metric's own imports all fail differently
        raise CasdyfError(f"{at}: pyiqa cannot load {kind}: {one_line(error)}") from error
    needs_clear = model.metric_mode == "FR"

    def measure(sample: Sample) -> float:
        images = [sample.result, sample.clear] if needs_clear and sample.clear is not None else [sample.result]
        batches = [image[None].clamp(0, 1) for image in images]
        return float(_model(name, as_json, sample.device)(*batches))

    better: Better = "lower" if model.lower_better else "higher"
    return Metric(measure, needs_clear, better, type(model), {"type": kind, **arguments})


@cache
def _model(name: str, arguments: str, device: torch.device) -> Any:
    import pyiqa

    with torch.random.fork_rng(devices=[]):  # naming a metric must not change a run's first weights
        return pyiqa.create_metric(name, device=device, **json.loads(arguments))
