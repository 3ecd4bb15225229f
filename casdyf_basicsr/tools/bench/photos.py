"""The `photo` weights at their everyday jobs: a 12-megapixel array, that photo as a JPEG, and 1080p frames."""

import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import skimage.data
import torch

from ...images import Photo, write_photo
from ...photo import files
from ...photo.dehazer import Dehazer, dehaze
from ...photo.frames import FrameDehazer
from ...weights import load_network
from ..costs import time_calls

_FRAMES = 90
_COMMAND = """
from casdyf_basicsr.cli import main
try:
    main()
finally:
    from casdyf_basicsr.tools.costs import peak_process_bytes
    print(peak_process_bytes())
"""


def time_photos(device: torch.device, repeats: int) -> dict[str, float]:
    """Return each job's median. The command's time includes starting Python, and the video's includes the codec."""
    network = load_network("photo", device)
    photo = hazy_photo()
    array = time_calls(lambda: dehaze(network, photo), device, repeats)
    dehaze_frame = FrameDehazer(network)
    views = cycle([_view(photo, number) for number in range(10)])
    frame = time_calls(lambda: dehaze_frame(next(views)), device, 10 * repeats)
    with TemporaryDirectory() as name:
        root = Path(name)
        write_photo(root / "photo.jpg", Photo(photo))
        commands = [_run_command(root / "photo.jpg", root / "out", device) for _ in range(repeats)]
        write_pan(root / "pan.mp4", photo, _FRAMES)
        job = files.Job(root / "pan.mp4", root / "out" / "pan.mp4", None)
        dehazer = Dehazer(network)
        video = time_calls(lambda: files.run(job, dehazer, overwrite=True), device, 1)
    return {
        "12-megapixel array, s": array.milliseconds / 1000,
        "12-megapixel JPEG by the command, s": median(seconds for seconds, _ in commands),
        "12-megapixel JPEG by the command, peak GiB": max(peak for _, peak in commands) / 2**30,
        "1080p arrays through FrameDehazer, frames a second": 1000 / frame.milliseconds,
        "1080p video, frames a second": _FRAMES * 1000 / video.milliseconds,
    }


def hazy_photo() -> np.ndarray:
    """Make a photo of 4000×3000, with a sensor's grain, since a smooth picture would flatter the codecs."""
    clear = cv2.resize(skimage.data.stereo_motorcycle()[0], (4000, 3000), interpolation=cv2.INTER_CUBIC)
    grain = np.random.default_rng(0).integers(0, 6, clear.shape, np.uint8)
    return cv2.convertScaleAbs(clear, alpha=0.5, beta=100) + grain


def _run_command(source: Path, out: Path, device: torch.device) -> tuple[float, int]:
    """Run `casdyf dehaze`, and return its seconds and its peak bytes."""
    arguments = ["dehaze", str(source), "-o", str(out), "--overwrite", "--device", str(device)]
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _COMMAND, *arguments], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, int(done.stdout.split()[-1])


def _view(photo: np.ndarray, number: int) -> np.ndarray:
    """Return a frame of a pan across `photo`."""
    return photo[900 + 2 * number :, 500 + 6 * number :][:1080, :1920].copy()


def write_pan(path: Path, photo: np.ndarray, frames: int) -> None:
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 30, options={"crf": "20", "preset": "veryfast"})
        stream.width, stream.height = 1920, 1080
        for number in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(_view(photo, number))))
        file.mux(stream.encode())
