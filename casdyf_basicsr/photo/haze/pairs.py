"""SyntheticHazeDataset's pairs for `haze: realistic`."""

import numpy as np
import torch
from torch import Tensor

from ...data.haze import HazeMaker, Photos
from .realistic import realistic_pair
from .scenes import Scene, prepare_scene

_SCENE_SCALE = 3  # scenes are kept at this many times gt_size
_MOST_SCENE_BYTES = 2**29  # in each loader worker; any further photos are prepared again each time


class RealisticHaze(HazeMaker):
    def __init__(self, photos: Photos) -> None:
        super().__init__(photos)
        self._scenes: dict[str, Scene] = {}
        self._scene_bytes = 0

    def pair(self, generator: np.random.Generator, name: str, version: int) -> dict[str, Tensor]:
        def another() -> Scene:
            names = self.photos.names
            return self._scene(names[generator.integers(len(names))])

        settings = self.photos.settings
        scene = self._scene(name)
        hazy, gt = realistic_pair(generator, scene, another, settings.gt_size, settings.airlight, settings.beta)
        return {"lq": torch.from_numpy(hazy), "gt": torch.from_numpy(gt)}

    def _scene(self, name: str) -> Scene:
        if name in self._scenes:
            return self._scenes[name]
        scene = prepare_scene(*self.photos.read(name), _SCENE_SCALE * max(self.photos.settings.gt_size))
        if self._scene_bytes < _MOST_SCENE_BYTES:
            self._scenes[name] = scene
            self._scene_bytes += 2 * scene.pixels.nbytes + getattr(scene.depth, "nbytes", 0)
        return scene
