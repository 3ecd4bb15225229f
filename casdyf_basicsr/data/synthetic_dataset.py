"""Haze added to clear photos by the scattering model: hazy = clear · t + A · (1 − t), with t = exp(−β · depth)."""

import random
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from ..images import SUFFIXES, list_images, png_names, read_photo, to_tensor
from ..utils.checked import check
from ..utils.errors import CasdyfError, one_line
from .crops import augment
from .pairing import Partners, choose, folder_and_stem
from .settings import Item, SyntheticSettings
from .sources import open_source


class SyntheticHazeDataset(Dataset[Item]):
    """Items are like PairedHazeDataset's."""

    def __init__(self, opt: dict[str, Any]) -> None:
        self.opt = opt
        self.settings = settings = check(SyntheticSettings, {"type": type(self).__name__, **opt}, "dataset")
        self.clear = open_source(settings.dataroot_gt, settings.io_backend.type)
        chosen = choose(self.clear.names, settings.split, self.clear.root)
        self.names = [name for name in self.clear.names if name in chosen]
        self._result_names = png_names(self.names)
        self._depth_maps: dict[str, Path] = {}
        if settings.dataroot_depth is not None:
            root = Path(settings.dataroot_depth).expanduser()
            partners = Partners(list_images(root, {*SUFFIXES, ".npy"}), root)
            for name in self.names:
                folder, stem = folder_and_stem(name)
                self._depth_maps[name] = root / partners.find(folder, [stem], self.clear.path(name))
        if settings.keep_decoded:
            self.clear.keep_decoded(self.names)

    def __len__(self) -> int:
        return len(self.names) * self.settings.hazes_per_image

    def __getitem__(self, index: int) -> Item:
        photo, version = divmod(index, self.settings.hazes_per_image)
        name, training = self.names[photo], self.settings.phase == "train"
        generator = np.random.default_rng(random.getrandbits(64) if training else index)
        clear = self.clear.rgb(name)
        if name in self._depth_maps:
            depth = _read_depth(self._depth_maps[name], clear.shape[:2])
        else:
            depth = _random_depth(generator, clear.shape[:2])
        images = [clear, depth[..., None]]
        gt, distance = map(to_tensor, augment(images, self.settings) if training else images)
        transmission = torch.exp(-generator.uniform(*self.settings.beta) * distance)
        hazy = gt * transmission + generator.uniform(*self.settings.airlight) * (1 - transmission)
        result_name = f"{self._result_names[photo].removesuffix('.png')}_{version + 1}.png"
        paths = {"lq_path": self.clear.path(result_name), "gt_path": self.clear.path(name)}
        return {"lq": hazy, "gt": gt, "result_name": result_name, **paths}


def _random_depth(generator: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
    knots = generator.uniform(0.2, 1, (4, 4)).astype(np.float32)
    depth = cv2.resize(knots, (size[1], size[0]), interpolation=cv2.INTER_CUBIC).clip(0)
    return depth / depth.max()


def _read_depth(path: Path, size: tuple[int, ...]) -> np.ndarray:
    try:
        stored = np.load(path) if path.suffix.lower() == ".npy" else read_photo(path).colour
        depth = np.atleast_3d(stored).astype(np.float32)
    except (OSError, ValueError, EOFError) as error:
        raise CasdyfError(f"Cannot read the depth map {path}: {one_line(error)}.") from error
    if depth.shape[:2] != size:
        raise CasdyfError(f"{path} is {depth.shape[1]}×{depth.shape[0]}, but its photo is {size[1]}×{size[0]}.")
    if not np.array_equal(depth[..., 0], depth[..., -1], equal_nan=True):
        raise CasdyfError(f"{path} is in colour; a depth map has one value for each pixel.")
    depth = depth[..., 0]
    known = np.isfinite(depth)
    farthest = depth[known].max(initial=0)
    if farthest <= 0 or (depth[known] < 0).any():
        raise CasdyfError(f"{path} is no depth map: its values must be 0 or more, and not all 0.")
    return np.where(known, depth / farthest, np.float32(1))  # unmeasured pixels are usually sky
