"""Temporal smoothing of a video's haze estimate, against flicker."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from . import motion

_MEMORY_SECONDS, _LIGHTS_MEMORY_SECONDS, _BRIEF_SECONDS = 1.0, 2.0, 0.06
_PASSING_SECONDS = 1.0  # whatever hides the background for longer becomes a part of it
_LARGE_CHANGE = 0.18  # in a region's mean colour: past this, its old estimate counts for nothing
_REGIONS = 32


class Steadier:
    """A running average of the estimates, which moves with the camera and forgets faster where the picture changes.

    A second average keeps the background's estimate while something passes, so that this leaves no trail.
    Each average starts with the picture's three channels, which show where it no longer fits.

    `lights` are the first channels of the estimate's RGB colours. These follow the camera's exposure
    and white balance at once, since the removal would amplify any lag. They are averaged at one rate everywhere,
    or the exposure would differ from region to region. A cut starts everything anew.
    The `brief` channels describe the frame itself. They are averaged over about two frames, or colours would smear.
    """

    def __init__(self, lights: Sequence[int] = (), brief: Sequence[int] = ()) -> None:
        self._brief = [3 + channel for channel in brief]
        self._lights = [3 + first + channel for first in lights for channel in range(3)]
        # The last picture, both averages, and the seconds that the background was hidden.
        self._state: list[Tensor] = []
        self._count = 0

    def __call__(self, small: Tensor, haze: Tensor, seconds: float) -> Tensor:
        """`haze` was estimated from the frame `small`, which came `seconds` after the last."""
        picture = F.interpolate(small.cpu(), haze.shape[2:], mode="area")
        new = torch.cat([picture, haze.cpu()], 1)
        self._count += 1
        if not (averages := self._averages(picture, new, seconds)):
            self._count, averages = 1, [new, new, torch.zeros_like(new[:, :1])]
        self._state = [picture, *averages]
        return averages[0][:, 3:].to(haze.device)

    def _averages(self, picture: Tensor, new: Tensor, seconds: float) -> list[Tensor] | None:
        if not self._state:
            return None
        last_picture, recent, background, hidden_for = motion.with_camera(self._state, self._state[0], picture)
        if motion.is_cut(self._state[0], picture, gain := motion.camera_gain(last_picture, picture)):
            return None
        for average in (recent, background):
            average[:, [0, 1, 2, *self._lights]] *= gain.repeat(1, 1 + len(self._lights) // 3, 1, 1)
        changed, hidden = _misfit(picture, recent), _misfit(picture, background)
        overall = (self._rate(seconds / _LIGHTS_MEMORY_SECONDS) + changed.median()).clamp(max=1)
        lights = recent[:, self._lights].lerp(new[:, self._lights], overall)
        changed = _spread(changed, 3, new)
        brief = recent[:, self._brief].lerp(
            new[:, self._brief], (self._rate(seconds / _BRIEF_SECONDS) + changed).clamp(max=1)
        )

        rate = self._rate(seconds / _MEMORY_SECONDS)
        # The estimate is disturbed some way around what passes, so the background learns little there.
        hidden, nearby = _spread(hidden, 3, new), _spread(hidden, 11, new)
        background = background.lerp(new, rate * (1 - hidden) * (1 - 0.8 * nearby))
        recent = background.lerp(recent.lerp(new, (rate + changed).clamp(max=1)), hidden)
        recent[:, self._lights], recent[:, self._brief] = lights, brief
        hidden_for = torch.where(hidden > 0.5, (hidden_for + seconds).clamp(max=2 * _PASSING_SECONDS), 0)
        return [recent, torch.where(hidden_for > _PASSING_SECONDS, recent, background), hidden_for]

    def _rate(self, age: float) -> float:
        """The new estimate's share. Early in a shot it gives the mean, or the first frame's noise would linger."""
        return max(1 - math.exp(-age), 1 / self._count)


def _misfit(picture: Tensor, average: Tensor) -> Tensor:
    """For each region, from 0 where `average` is of this picture to 1 where it is of something else."""
    change = F.adaptive_avg_pool2d(picture - average[:, :3], _REGIONS).abs().amax(1, keepdim=True)
    return (change / _LARGE_CHANGE).square().clamp(max=1)


def _spread(regions: Tensor, side: int, like: Tensor) -> Tensor:
    dilated = cv2.dilate(regions[0, 0].numpy(), np.ones((side, side), np.uint8))
    return torch.from_numpy(cv2.resize(dilated, like.shape[:1:-1]))[None, None]
