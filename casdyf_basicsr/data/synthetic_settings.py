"""What can be set on SyntheticHazeDataset."""

from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from .settings import Folder, HazeSettings


class SyntheticSettings(HazeSettings):
    dataroot_gt: Folder
    """The clear photos."""
    dataroot_depth: Folder | None = None
    """Depth maps (grey images or `.npy`; larger is farther), named as the photos. Without it, depth is random."""
    haze: Literal["simple", "realistic"] = "simple"
    """`simple` is the benchmarks' haze, on crops. `realistic` is for real photos: it shrinks views of the whole scene
    to `gt_size`, always mirrors half of them, and adds near objects, tints, skies, noise and JPEG."""
    airlight: tuple[float, float] = (0.5, 1.0)
    """The range of the airlight A's brightness. The default is Haze4K's."""
    beta: tuple[float, float] = (0.5, 2.0)
    """The range of the scattering coefficient, for depth in [0, 1]. The default is Haze4K's."""
    hazes_per_image: PositiveInt = 1
    """Hazy versions of each photo. Outside training they are the same in every run."""

    @model_validator(mode="after")
    def _describes_a_haze(self) -> Self:
        if not (0 <= self.airlight[0] <= self.airlight[1] <= 1 and 0 <= self.beta[0] <= self.beta[1]):
            raise ValueError("airlight and beta are [least, most], from 0 up, and airlight is at most 1")
        if self.haze == "realistic" and (self.gt_size is None or self.use_rot):
            raise ValueError("haze: realistic needs gt_size, and takes no use_rot, since its skies are at the top")
        return self
