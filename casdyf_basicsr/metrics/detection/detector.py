"""An object detector of Hugging Face Transformers, an optional extra.

Kept detections go by a hash of this file, so all code that they depend on belongs here.
"""

import os
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ...utils.errors import CasdyfError, one_line
from ...utils.hashing import digest
from ...utils.precision import without_tf32
from ...utils.source_hash import source_hash

DEFAULT = "facebook/detr-resnet-50"
_DEFAULT_SIZE = 608  # about half the work of its own 800, and within the sizes that it was trained on
_CPU = torch.device("cpu")


class Detector:
    """A model of the Hugging Face Hub, or of a local folder. `size` is the short side at which it sees images."""

    def __init__(self, source: str, size: int | None) -> None:
        import transformers

        source = os.path.expanduser(source)  # noqa: PTH111  (on Windows, a Path would spoil a name on the Hub)
        # Neither code nor kernels come from the Hub.
        self._processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        model, report = transformers.AutoModelForObjectDetection.from_pretrained(
            source, trust_remote_code=False, use_kernels=False, dtype=torch.float32, output_loading_info=True
        )
        if missing := report["missing_keys"]:
            raise ValueError(f"it has no weights for {min(missing)}, so it would detect at random")
        self._model = model.eval().to(memory_format=torch.channels_last)
        if size is not None:
            self._set_size(size)
            self._try_size(size)
        elif source == DEFAULT:
            self._set_size(_DEFAULT_SIZE)
        self.classes: dict[int, str] = dict(model.config.id2label)
        settings = model.config.to_json_string(), self._processor.to_json_string()
        code = source_hash(Path(__file__).read_bytes()), transformers.__version__, torch.__version__
        self.hash = digest(settings, code, *model.state_dict().values())
        """Covers all that its detections depend on, but the picture and the device."""

    def __call__(self, rgb: np.ndarray, device: torch.device) -> np.ndarray:
        """Return a row for each detection in an 8-bit picture: class, confidence, left, top, right and bottom."""
        inputs = self._processor(images=Image.fromarray(rgb), return_tensors="pt").to(device)
        # Transformers' fine-tuning hides the mask, so its models give boxes as fractions of the padded picture.
        mask = inputs.pop("pixel_mask", None)
        size = rgb.shape[:2] if mask is None else _with_padding(rgb.shape[:2], mask[0])
        model = self._model.to(device)
        with torch.no_grad(), without_tf32():  # in bfloat16, a small box can move by half its size
            outputs = model(**inputs)
        (found,) = self._processor.post_process_object_detection(outputs, threshold=0, target_sizes=[size])
        return torch.column_stack([found[key].cpu().double() for key in ("labels", "scores", "boxes")]).numpy()

    def _set_size(self, size: int) -> None:
        """Scale the processor's sizes, and its padding with them, so that the smallest is `size`."""
        if not self._processor.do_resize:
            raise ValueError("it does not resize images, so it takes no size")
        own_size = min(filter(None, dict(self._processor.size).values()))
        for setting in ("size", "pad_size"):
            if sides := getattr(self._processor, setting, None):
                scaled = {key: side * size // own_size for key, side in dict(sides).items() if side}
                setattr(self._processor, setting, scaled)

    def _try_size(self, size: int) -> None:
        try:
            self(np.zeros((48, 64, 3), np.uint8), _CPU)
        except (RuntimeError, ValueError) as error:
            advice = "Many detectors need a multiple of 32, and none takes a very small size"
            raise ValueError(f"it fails at size: {size}. {advice}. Its error: {one_line(error)}") from error


def _with_padding(size: tuple[int, ...], mask: torch.Tensor) -> tuple[float, float]:
    """Return the height and width of a picture of `size`, with the padding that `mask` shows below and beside it."""
    height, width = size
    return height * mask.shape[0] / int(mask[:, 0].sum()), width * mask.shape[1] / int(mask[0].sum())


@cache
def load_detector(source: str, size: int | None) -> Detector:
    try:
        import pycocotools  # noqa: F401  (a missing one shows now, not at the first image)
        from transformers.utils import logging
    except ImportError as error:
        raise CasdyfError(f'detection needs pip install ".[detection]": {one_line(error)}') from error
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it lists the default detector's unused BatchNorm counters
    try:
        with torch.random.fork_rng(devices=[]):  # naming a metric must not change a run's first weights
            return Detector(source, size)
    except Exception as error:  # downloading, reading and each model's own imports all fail differently
        raise CasdyfError(f"cannot load the detector {source}: {one_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
