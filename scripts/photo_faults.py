"""Measure the faults that `casdyf compare` can't: python scripts/photo_faults.py HAZY_FOLDER photo [other weights]

docs/photo-weights.md defines each measure. `--only near chroma` takes some of them.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import skimage.data
from torch import nn

from casdyf_basicsr import FrameDehazer, dehaze, load_network
from casdyf_basicsr.images import list_images, read_photo

Figures = dict[str, float]
Dehaze = Callable[[np.ndarray], np.ndarray]
BLOCK = 16  # the side, in pixels, of the squares in which noise is measured
REGION = 48  # the same for flicker
WIDTH, HEIGHT = 320, 192
SHOTS = 12
FRAMES = 36  # in each shot
SETTLING = 12  # the first frames, which are not measured
CAR_LENGTH = 64
CAR_ROWS = slice(136, 168)
CAR_SPEED = 12
SPEEDS = {"still": [0], "car": [0], "pan": [2], "parallax": [0, 0, 1, 2]}  # pixels a frame, in bands from the top down
MARGIN = 2 * FRAMES


def near(network: nn.Module, photos: list[np.ndarray]) -> Figures:
    """Paste a clear object in a lower corner, and see how much of the change is left in the photo's other half."""
    objects = [skimage.data.stereo_motorcycle()[0], skimage.data.astronaut(), skimage.data.coffee()]
    kept = []
    for number, photo in enumerate(photos):
        if number % 2:  # so that half of the photos are covered on their other side
            photo = photo[:, ::-1]
        height, width = (round(0.35 * side) for side in photo.shape[:2])
        pasted = photo.copy()
        other_half = np.s_[:, photo.shape[1] // 2 :]
        pasted[-height:, :width] = resized(objects[number % 3], width, height)
        alone, beside = (cv2.absdiff(dehaze(network, x), x.copy())[other_half].mean() for x in (photo, pasted))
        kept.append(beside / max(alone, 1e-6))
    return {"Photos that lose a quarter of the effect": sum(share < 0.75 for share in kept)}


def chroma(network: nn.Module, photos: list[np.ndarray]) -> Figures:
    """The RMS of Cb and Cr around their local mean, in the quarter of each photo's blocks whose luma is flattest."""
    noise = []
    for photo in photos:
        before, after = (detail(x) for x in (photo, dehaze(network, photo)))
        flat = before[..., 0] <= np.quantile(before[..., 0], 0.25)
        noise.append([np.sqrt(x[flat][:, 1:].mean()) for x in (before, after)])
    return dict(zip(["Chroma noise of the input", "Chroma noise"], np.mean(noise, 0), strict=True))


def detail(image: np.ndarray) -> np.ndarray:
    """Each block's mean square of Y, Cr and Cb, without what varies more slowly than a block."""
    planes = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2YCrCb)
    return blocks(np.square(planes - cv2.GaussianBlur(planes, (0, 0), BLOCK / 2)), BLOCK)


def video(network: nn.Module, photos: list[np.ndarray]) -> Figures:
    """The trail and the flicker in shots made from some of the photos, with steadying and without."""
    views = [resized(photo, WIDTH + MARGIN, HEIGHT) for photo in photos[:: max(len(photos) // SHOTS, 1)][:SHOTS]]
    figures: Figures = {}
    starts: dict[str, Callable[[], Dehaze]] = {
        "": lambda: FrameDehazer(network),
        ", unsteadied": lambda: partial(dehaze, network),
    }
    for name, start in starts.items():
        shots = [shot_figures(start, view) for view in views]
        figures |= {key + name: float(np.mean([shot[key] for shot in shots])) for key in shots[0]}
    return figures


def shot_figures(start: Callable[[], Dehaze], view: np.ndarray) -> Figures:
    """Film `view` in each way, and measure the results. `start` returns a fresh function that dehazes frames."""
    shots = {}
    for kind in SPEEDS:
        dehaze_frame = start()
        shots[kind] = [dehaze_frame(frame) for frame in filmed(view, kind)][SETTLING:]
    trail = []
    for number, (empty, passed) in enumerate(zip(shots["still"], shots["car"], strict=True)):
        rear = CAR_SPEED * number - CAR_LENGTH
        if CAR_LENGTH <= rear < WIDTH:
            trail.append(cv2.absdiff(empty, passed)[CAR_ROWS, rear - CAR_LENGTH : rear].mean())
    shots["car"] = [frame[: HEIGHT // 2] for frame in shots["car"]]
    for kind in ("pan", "parallax"):
        shots[kind] = [shifted(frame, kind, -n)[:, MARGIN:] for n, frame in enumerate(shots[kind])]
    return {"Trail": float(np.mean(trail))} | {f"Flicker ({kind})": flicker(shot) for kind, shot in shots.items()}


def filmed(view: np.ndarray, kind: str) -> Iterator[np.ndarray]:
    """Frames with a sensor's noise, which is the same in each kind of shot."""
    rng = np.random.default_rng(0)
    for number in range(FRAMES):
        frame = shifted(view, kind, number)[:, :WIDTH].astype(np.float32)
        if kind == "car":
            front = CAR_SPEED * max(number - SETTLING, 0)
            frame[CAR_ROWS, max(front - CAR_LENGTH, 0) : front] = 25
        yield (frame + 2 * rng.standard_normal(frame.shape, np.float32)).clip(0, 255).round().astype(np.uint8)


def shifted(image: np.ndarray, kind: str, frames: int) -> np.ndarray:
    bands = zip(np.array_split(image, len(SPEEDS[kind])), SPEEDS[kind], strict=True)
    return np.concatenate([np.roll(band, -speed * frames, 1) for band, speed in bands])


def flicker(frames: list[np.ndarray]) -> float:
    """The mean change of a region's colour from one frame to the next. Most of the sensor's noise averages out."""
    return float(np.abs(np.diff([blocks(frame.astype(np.float32), REGION) for frame in frames], axis=0)).mean())


def speed(network: nn.Module, photos: list[np.ndarray]) -> Figures:
    """The least CPU time of several calls, over all threads."""
    photo = cv2.resize(photos[0], (4000, 3000))
    seconds = []
    for _ in range(8):
        began = time.process_time()
        dehaze(network, photo)
        seconds.append(time.process_time() - began)
    return {"12 megapixels, ms of CPU time": 1000 * min(seconds)}


def blocks(image: np.ndarray, side: int) -> np.ndarray:
    return resized(image, max(image.shape[1] // side, 1), max(image.shape[0] // side, 1))


def resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def main() -> None:
    measures = {measure.__name__: measure for measure in (near, chroma, video, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("weights", nargs="+")
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    arguments = parser.parse_args()
    photos = [read_photo(arguments.folder / name).rgb for name in list_images(arguments.folder)]
    for weights in arguments.weights:
        print(f"{weights}, on {len(photos)} photos")
        for name in arguments.only:
            for key, value in measures[name](load_network(weights), photos).items():
                print(f"  {key}: {value:.3g}", flush=True)


if __name__ == "__main__":
    main()
