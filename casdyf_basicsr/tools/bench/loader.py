"""The loader alone, on generated PNGs of ITS's size."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import skimage.data

from ...data import PairedHazeDataset
from ...data.lmdb_builder import build_lmdb
from ...data.stream import Batches, Share, TrainingStream
from ...images import Photo, write_photo
from ..costs import usable_cores

_SCENES = 16
_BATCH = 8
_WARM_STEPS = 16
_TIMED_STEPS = 64


def time_loader() -> dict[str, float]:
    """Return the milliseconds for each batch of 8 crops of 256×256, from folders and from LMDB."""
    workers = min(usable_cores(), 8)
    with TemporaryDirectory() as name:
        root = Path(name)
        write_its_like(root, _SCENES)
        for side in ("hazy", "clear"):
            build_lmdb(root / side, root / f"{side}.lmdb")
        return {
            f"{label}, {workers} workers": _time(root, suffix, backend, workers)
            for label, suffix, backend in (("folders", "", "disk"), ("LMDB", ".lmdb", "lmdb"))
        }


def write_its_like(root: Path, scenes: int) -> None:
    photo = skimage.data.stereo_motorcycle()[0]
    for scene in range(1, scenes + 1):
        clear = np.roll(photo, 37 * scene, 1)[:460, :620]
        write_photo(root / "clear" / f"{scene}.png", Photo(clear))
        write_photo(root / "hazy" / f"{scene}_1_0.9.png", Photo(cv2.convertScaleAbs(clear, alpha=0.7, beta=70)))


def _time(root: Path, suffix: str, backend: str, workers: int) -> float:
    roots = {"dataroot_lq": f"{root}/hazy{suffix}", "dataroot_gt": f"{root}/clear{suffix}"}
    dataset = PairedHazeDataset({**roots, "io_backend": {"type": backend}, "gt_size": 256, "use_hflip": True})
    stream = TrainingStream(Batches(dataset, Share(_BATCH), seed=0), 0, _WARM_STEPS + _TIMED_STEPS, workers)
    stream.set_epoch(stream.last_epoch)
    arrivals = [time.perf_counter() for _ in stream]
    return 1000 * (arrivals[-1] - arrivals[_WARM_STEPS - 1]) / _TIMED_STEPS
