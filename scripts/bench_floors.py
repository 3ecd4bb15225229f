"""The least that a script could do in place of each command. `bench_interfaces.py` runs these among its inputs.

python scripts/bench_floors.py FUNCTION [ARGUMENT ...]
"""

import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

CROP = 32
BATCH = 4


def copy(*photos: str) -> None:
    for photo in photos:
        image: Any = cv2.imread(photo)
        cv2.imwrite("copy.jpg", image)


def encode(video: str) -> None:
    """Re-encode a video through RGB, with the encoder's settings that `casdyf dehaze` uses."""
    import av

    with av.open(video) as source, av.open("copy.mp4", "w") as target:
        picture = source.streams.video[0]
        stream = target.add_stream("libx264", picture.average_rate, options={"crf": "18", "preset": "veryfast"})
        stream.width, stream.height = picture.width, picture.height
        picture.thread_type = stream.thread_type = "AUTO"
        for frame in source.decode(picture):
            target.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))))
        target.mux(stream.encode())


def ssim(x: np.ndarray, y: np.ndarray) -> float:
    """Compute Wang et al.'s SSIM of two H×W×3 float32 images in [0, 1]."""
    mean_x, mean_y, xx, yy, xy = (cv2.GaussianBlur(z, (11, 11), 1.5)[5:-5, 5:-5] for z in (x, y, x * x, y * y, x * y))
    product = mean_x * mean_y
    squares = mean_x**2 + mean_y**2
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    return float(np.mean(luminance * (2 * (xy - product) + 0.03**2) / (xx + yy - squares + 0.03**2)))


def score() -> None:
    from casdyf_basicsr import dehaze, load_network

    network = load_network("photo")
    for hazy, clear in _pairs():
        result = dehaze(network, hazy)
        print(cv2.PSNR(result, clear, 1), ssim(result, clear))


def train(steps: str) -> None:
    from casdyf_basicsr import accelerate
    from casdyf_basicsr.archs import CasDyFNet
    from casdyf_basicsr.losses import MultiScaleFrequencyLoss

    network = accelerate(CasDyFNet(width=8, num_rmb=1))
    loss_of = MultiScaleFrequencyLoss()
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    hazy, clear = torch.rand(2, BATCH, 3, CROP, CROP)
    for _ in range(int(steps)):
        optimizer.zero_grad()
        loss_of(network(hazy), clear).backward()
        optimizer.step()


def _pairs() -> Any:
    for path in Path("hazy").iterdir():
        images: Any = [cv2.imread(f"{folder}/{path.name}") for folder in ("hazy", "clear")]
        yield [image.astype(np.float32) / 255 for image in images]


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
