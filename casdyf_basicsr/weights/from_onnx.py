"""Running an ONNX model where a network would run, so that what is deployed can be used and scored."""

from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..archs import Network
from ..images import range_fault
from ..utils.errors import CasdyfError, one_line, require_extra

_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_MOST_OVERSHOOT = 0.1  # a model that returns -1 to 1 exceeds it on all but bright pictures
_ONLY_FATAL = 4  # onnxruntime would print each error as well as raise it


def is_onnx(source: str | Path) -> bool:
    return Path(source).suffix.lower() == ".onnx"


class OnnxNetwork(Network):
    """A model that takes and gives N×3×H×W RGB in [0, 1]. It has no parameters, and onnxruntime runs it on the CPU."""

    def __init__(self, path: str | Path, checks_range: bool = True) -> None:
        super().__init__()
        self.path, self.checks_range = Path(path).expanduser(), checks_range
        self._session, self.digest = _open(self.path)
        inputs = {each.name: each for each in self._session.get_inputs()}
        self._strength, images = inputs.pop("strength", None), list(inputs.values())
        shapes = [[length if isinstance(length, int) else None for length in each.shape] for each in images]
        if len(images) != 1 or images[0].type not in _FLOATS or shapes[0][1:-2] not in ([3], [None]):
            takes = ", ".join(f"{each.name}: {each.type} {each.shape}" for each in images) or "no input"
            raise CasdyfError(f"{self.path} must take N×3×H×W floats, and at most a `strength` too. It takes {takes}.")
        self._image, (self._batch, _, *self._size) = images[0], shapes[0]
        self.takes_strength = self._strength is not None
        self.eval()

    def compute(self, hazy: Tensor, strength: float = 1) -> Tensor:
        if any(fixed not in (None, side) for fixed, side in zip(self._size, hazy.shape[2:], strict=True)):
            (height, width), given = (side or "any" for side in self._size), "{3}×{2}".format(*hazy.shape)
            raise CasdyfError(f"{self.path} takes only images of {width}×{height}, not {given}. Export free sizes.")
        images = hazy.detach().cpu().numpy().astype(_FLOATS[self._image.type], copy=False)
        step = self._batch or len(images)
        filled = np.resize(images, (len(images) + -len(images) % step, *images.shape[1:])) if self._batch else images
        results = [self._run(filled[first : first + step], strength) for first in range(0, len(filled), step)]
        result = torch.from_numpy(np.concatenate(results)[: len(images)]).to(hazy)
        allowed = _MOST_OVERSHOOT + max(strength - 1, 0)  # a strength above 1 overshoots by itself
        if self.checks_range and (fault := range_fault(result, allowed)):
            raise CasdyfError(f"{self.path} {fault} Export it with that scaling inside.")
        return result

    def _run(self, images: np.ndarray, strength: float) -> np.ndarray:
        feed = {self._image.name: np.ascontiguousarray(images)}
        if self._strength is not None:
            feed["strength"] = np.full([1] * len(self._strength.shape), strength, images.dtype)
        try:
            outputs = self._session.run(None, feed)
        except Exception as error:  # its errors share no class
            raise CasdyfError(f"{self.path} fails on an input of {images.shape}: {one_line(error)}") from error
        results = [x for x in outputs if np.shape(x) == images.shape and x.dtype.kind == "f"]
        if not results:
            raise CasdyfError(f"{self.path} must return floats of its input's shape, {images.shape}.")
        return results[-1]


def _open(path: Path) -> tuple[Any, str]:
    """A session, and a hash of its model, which covers weights that lie in a file beside it."""
    require_extra("ONNX", "onnx", "onnx", "onnxruntime")
    import onnx
    import onnxruntime

    if not path.is_file():
        raise CasdyfError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), _ONLY_FATAL
    options.enable_mem_reuse = False  # it holds buffers for later: gigabytes of them, in a model of a fixed size
    try:
        model = onnx.load(path).SerializeToString()
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]), sha256(model).hexdigest()
    except Exception as error:
        raise CasdyfError(f"{path} is damaged, or not a model that onnxruntime runs: {one_line(error)}") from error
