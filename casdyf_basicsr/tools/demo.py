"""`casdyf demo`: a real BasicSR run on synthetic haze, small enough for two CPU cores."""

from pathlib import Path

import cv2
import numpy as np
import skimage.data
from torch import Tensor

from ..config import SHIPPED, read_options
from ..data.haze import random_depth, simple_haze
from ..host.entry_points import run_pipeline
from ..images import Photo, to_array, to_tensor, write_photo
from ..inference import Restorer
from ..metrics import calculate_dehaze_psnr
from ..runs.files import RunFiles
from ..utils.devices import pick_device
from ..utils.files import write_atomically
from ..weights import load_network
from . import figures

DATA = Path("datasets/casdyf_demo")
OPTIONS = DATA / "train_demo.yml"
_SHORT_SIDE = 112  # a crop then shows much of a photo, as the network's pooling needs
_HAZES = [(0.9, 0.916), (1.6, 0.793)]  # the β and the airlight of each of the picture's rows


def run_demo(steps: int | None = None) -> tuple[float, float, Path]:
    """Train, and return the PSNR of a photo that training never saw, before and after, and a picture of it.

    The photos and the option file are written only where they are missing, so the user's edits stay and count.
    """
    _write_photos()
    if OPTIONS.exists():
        print(f"Training with {OPTIONS} as it is. Delete it to get the demo's own again.")
    else:
        write_atomically(OPTIONS, (SHIPPED / "train_casdyf_demo.yml").read_bytes())
    options = read_options(OPTIONS)
    overrides = [] if steps is None else [f"train:total_iter={steps}"]
    if options.get("num_gpu", "auto") == "auto":  # a real run would stop at an unusable GPU
        overrides.append(f"num_gpu={int(pick_device().type == 'cuda')}")
    forced = ["--force_yml", *overrides] if overrides else []
    run_pipeline(["-opt", str(OPTIONS), "--start_over", *forced], is_train=True)

    run = Path((options.get("path") or {}).get("experiments_root") or "experiments", str(options["name"])).expanduser()
    restorer = Restorer(load_network(RunFiles(run).checkpoint("latest")), exact=True)
    clear = to_tensor(skimage.data.coffee())
    generator = np.random.default_rng(0)
    depths = [to_tensor(random_depth(generator, clear.shape[1:])[..., None]) for _ in _HAZES]
    hazy = [simple_haze(clear, depth, *haze)["lq"] for depth, haze in zip(depths, _HAZES, strict=True)]
    columns = {"Hazy": hazy, "Dehazed by the demo's network": [restorer(image[None])[0] for image in hazy]}
    picture = run / "hazy_dehazed_clear.png"
    before, after = _draw(picture, columns, clear)
    return before, after, picture


def _write_photos() -> None:
    photos = {
        "train/1.png": skimage.data.astronaut(),
        "train/2.png": skimage.data.chelsea(),
        "train/3.png": skimage.data.rocket(),
        "train/4.png": skimage.data.stereo_motorcycle()[0],
        "unseen/coffee.png": skimage.data.coffee(),
    }
    for name, photo in photos.items():
        if not (DATA / name).exists():
            factor = _SHORT_SIDE / min(photo.shape[:2])
            write_photo(DATA / name, Photo(cv2.resize(photo, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)))


def _draw(path: Path, columns: dict[str, list[Tensor]], clear: Tensor) -> list[float]:
    """Draw a row for each haze, ending in the clear photo. Return each column's mean PSNR."""
    figure, axes = figures.grid(len(_HAZES), len(columns) + 1, cell=(4.6, 3.3))
    means = []
    for column, (title, images) in enumerate(columns.items()):
        scores = [float(calculate_dehaze_psnr(image, clear)) for image in images]
        for axis, image, score in zip(axes[:, column], images, scores, strict=True):
            figures.show(axis, to_array(image), f"{title}: {score:.1f} dB")
        means.append(float(np.mean(scores)))
    for axis in axes[:, -1]:
        figures.show(axis, to_array(clear), "The clear photo, never trained on (Rachel Michetti, CC0)")
    write_atomically(path, figures.as_png(figure))
    return means
