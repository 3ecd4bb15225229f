"""An object detector of Hugging Face Transformers, an optional extra."""

import inspect
import os
from functools import cache

import numpy as np
import torch
from PIL import Image

from ...utils.errors import CasdyfError, one_line
from ...utils.hashing import digest
from ...utils.precision import without_tf32

DEFAULT = "facebook/detr-resnet-50"
_DEFAULT_SIZE = 608  # about half the work of its own 800, and within the sizes that it was trained on


class Detector:
    """A model of the Hugging Face Hub, or of a local folder. `size` is the short side at which it sees images."""

    def __init__(self, source: str, size: int | None) -> None:
        import transformers

        source = os.path.expanduser(source)  # noqa: PTH111  (on Windows, a Path would spoil a name on the Hub)
        size = size or (_DEFAULT_SIZE if source == DEFAULT else None)
        # Neither code nor kernels come from the Hub.
        self._processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        model, report = transformers.AutoModelForObjectDetection.from_pretrained(
            source, trust_remote_code=False, use_kernels=False, dtype=torch.float32, output_loading_info=True
        )
        if missing := report["missing_keys"]:
            raise ValueError(f"it has no weights for {min(missing)}, so it would detect at random")
        if size is not None:
            own = {key: value for key, value in dict(self._processor.size).items() if value}
            self._processor.size = {key: value * size // min(own.values()) for key, value in own.items()}
        self._model = model.eval().to(memory_format=torch.channels_last)
        self.classes: dict[int, str] = dict(model.config.id2label)
        settings = model.config.to_json_string(), self._processor.to_json_string()
        code = inspect.getsource(Detector.__call__), transformers.__version__, torch.__version__
        self.hash = digest(settings, code, *model.state_dict().values())
        """Covers all that its detections depend on, but the picture and the device."""

    def __call__(self, rgb: np.ndarray, device: torch.device) -> np.ndarray:
        """Return a row for each detection in an 8-bit picture: class, confidence, left, top, right and bottom."""
        inputs = self._processor(images=Image.fromarray(rgb), return_tensors="pt").to(device)
        model = self._model.to(device)
        with torch.no_grad(), without_tf32():  # in bfloat16, a small box can move by half its size
            outputs = model(**inputs)
        (found,) = self._processor.post_process_object_detection(outputs, threshold=0, target_sizes=[rgb.shape[:2]])
        return torch.column_stack([found[key].cpu().double() for key in ("labels", "scores", "boxes")]).numpy()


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
