"""`casdyf demo`: a real BasicSR run on synthetic haze, small enough for two CPU cores."""

from pathlib import Path

import cv2
import numpy as np
import skimage.data
import yaml

from ..data import SyntheticHazeDataset
from ..host.entry_points import run_pipeline
from ..images import Photo, side_by_side, to_array, write_photo
from ..inference import Restorer
from ..metrics import calculate_dehaze_psnr
from ..utils.tables import write_text
from ..weights import load_network

NAME = "casdyf_demo"
_SHORT_SIDE = 112  # a crop then shows much of a photo, as the network's pooling needs


def run_demo(steps: int) -> tuple[float, float, Path]:
    """Returns the PSNR of a photo that training never saw, before and after, and a picture of it."""
    data = Path("datasets", NAME)
    training = [
        skimage.data.astronaut(),
        skimage.data.chelsea(),
        skimage.data.rocket(),
        skimage.data.stereo_motorcycle()[0],
    ]
    for number, photo in enumerate(training, 1):
        write_photo(data / "train" / f"{number}.png", Photo(_shrink(photo)))
    write_photo(data / "unseen" / "coffee.png", Photo(_shrink(skimage.data.coffee())))

    haze = {"type": SyntheticHazeDataset.__name__, "airlight": [0.7, 1.0]}
    unseen = {"name": "unseen", "dataroot_gt": str(data / "unseen"), "hazes_per_image": 8, **haze}
    loading = {"gt_size": 64, "use_hflip": True, "use_rot": True, "batch_size_per_gpu": 4, "num_worker_per_gpu": 0}
    options = {
        "name": NAME,
        "model_type": "DehazeModel",
        "manual_seed": 0,
        "datasets": {"train": {"dataroot_gt": str(data / "train"), **haze, **loading}, "val": unseen},
        "network_g": {"type": "CasDyFNet", "width": 16},
        "train": {"total_iter": steps, "optim_g": {"lr": 1e-3}, "clip_grad_norm": 0.001},
        "val": {"val_freq": 50},
        "logger": {"print_freq": 10},
    }
    write_text(data / "train_demo.yml", yaml.safe_dump(options, sort_keys=False))
    run_pipeline(["-opt", str(data / "train_demo.yml")], is_train=True)

    run = Path("experiments", NAME)
    restorer = Restorer(load_network(run / "models" / "net_g_latest.pth"), exact=True)
    dataset = SyntheticHazeDataset(unseen | {"phase": "val"})
    items = [dataset[index] for index in range(len(dataset))]
    triples = [(item["lq"], restorer(item["lq"][None])[0], item["gt"]) for item in items]
    before, after = (np.mean([calculate_dehaze_psnr(images[at], images[2]) for images in triples]) for at in (0, 1))
    rows = [side_by_side([to_array(image) for image in images]) for images in triples[:3]]
    write_photo(run / "hazy_dehazed_clear.png", Photo(np.concatenate(rows)))
    return float(before), float(after), run / "hazy_dehazed_clear.png"


def _shrink(photo: np.ndarray) -> np.ndarray:
    factor = _SHORT_SIDE / min(photo.shape[:2])
    return cv2.resize(photo, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
