"""Temporal smoothing of a video's haze estimate, against flicker."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from . import motion

# The time over which each kind of channel is averaged.
_MEMORY_SECONDS = 1.0
_LIGHTS_MEMORY_SECONDS = 2.0
_BRIEF_SECONDS = 0.06
_PASSING_SECONDS = 1.0  # whatever hides the background for longer becomes a part of it
_LARGE_CHANGE = 0.18  # in a region's mean colour: past this, its old estimate counts for nothing
_REGIONS = 32


class _State(NamedTuple):
    """What is kept from one frame to the next. All are maps of the estimate's size."""

    picture: Tensor
    recent: Tensor
    """The running average: the picture's three channels, and then the estimate's."""
    background: Tensor
    """The same, without whatever is passing."""
    hidden_for: Tensor
    """The seconds for which the background has been hidden."""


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
        self._state: _State | None = None
        self._count = 0  # of the frames in this shot

    def __call__(self, small: Tensor, haze: Tensor, seconds: float) -> Tensor:
        """Return the steadied estimate. `haze` is that of the frame `small`, which came `seconds` after the last."""
        picture = F.interpolate(small.cpu(), haze.shape[2:], mode="area")
        new = torch.cat([picture, haze.cpu()], 1)
        last = self._aligned_with(picture)
        if last is None:
            self._count = 1
            self._state = _State(picture, recent=new, background=new, hidden_for=torch.zeros_like(new[:, :1]))
        else:
            self._count += 1
            self._state = self._updated(last, picture, new, seconds)
        return self._state.recent[:, 3:].to(haze.device)

    def _aligned_with(self, picture: Tensor) -> _State | None:
        """Return the state, adjusted for the camera's motion and gain. It is None if `picture` starts a shot."""
        if self._state is None:
            return None
        moved = _State(*motion.with_camera(list(self._state), self._state.picture, picture))
        gain = motion.camera_gain(moved.picture, picture)
        if motion.is_cut(self._state.picture, picture, gain):
            return None
        colours = [0, 1, 2, *self._lights]
        for average in (moved.recent, moved.background):
            average[:, colours] *= gain.repeat(1, len(colours) // 3, 1, 1)
        return moved

    def _updated(self, last: _State, picture: Tensor, new: Tensor, seconds: float) -> _State:
        """Return the state with `new` averaged in."""
        changed = _misfit(picture, last.recent)
        lights_rate = (self._rate(seconds / _LIGHTS_MEMORY_SECONDS) + changed.median()).clamp(max=1)
        lights = last.recent[:, self._lights].lerp(new[:, self._lights], lights_rate)
        changed = _spread(changed, 3, new)
        brief_rate = (self._rate(seconds / _BRIEF_SECONDS) + changed).clamp(max=1)
        brief = last.recent[:, self._brief].lerp(new[:, self._brief], brief_rate)

        rate = self._rate(seconds / _MEMORY_SECONDS)
        passing = _misfit(picture, last.background)
        hidden = _spread(passing, 3, new)
        # The estimate is disturbed some way around what passes, so the background learns little there.
        nearby = _spread(passing, 11, new)
        background = last.background.lerp(new, rate * (1 - hidden) * (1 - 0.8 * nearby))
        foreground = last.recent.lerp(new, (rate + changed).clamp(max=1))
        recent = background.lerp(foreground, hidden)
        recent[:, self._lights] = lights
        recent[:, self._brief] = brief

        hidden_for = torch.where(hidden > 0.5, (last.hidden_for + seconds).clamp(max=2 * _PASSING_SECONDS), 0)
        background = torch.where(hidden_for > _PASSING_SECONDS, recent, background)
        return _State(picture, recent, background, hidden_for)

    def _rate(self, age: float) -> float:
        """The new estimate's share. Early in a shot it gives the mean, or the first frame's noise would linger."""
        return max(1 - math.exp(-age), 1 / self._count)


def _misfit(picture: Tensor, average: Tensor) -> Tensor:
    """For each region, from 0 where `average` is of this picture to 1 where it is of something else."""
    change = F.adaptive_avg_pool2d(picture - average[:, :3], _REGIONS).abs().amax(1, keepdim=True)
    return (change / _LARGE_CHANGE).square().clamp(max=1)


def _spread(regions: Tensor, side: int, like: Tensor) -> Tensor:
    """Widen each region to `side`×`side` regions, and enlarge the map to the size of `like`."""
    dilated = cv2.dilate(regions[0, 0].numpy(), np.ones((side, side), np.uint8))
    height, width = like.shape[2:]
    return torch.from_numpy(cv2.resize(dilated, (width, height)))[None, None]
