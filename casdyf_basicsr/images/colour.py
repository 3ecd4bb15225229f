"""Converting a file's colours to sRGB, which networks are trained on, and an edited picture back."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..utils.errors import CasdyfError
from .bit_depth import stretched

Edit = Callable[[np.ndarray], np.ndarray]

# The x and y of white, red, green and blue. The keys here and below are the code points of ITU-T H.273.
_SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_P3 = (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_WIDE_PRIMARIES = {9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046), 11: _P3, 12: _P3}
_LINEAR = 8
_PQ = 16
_HLG = 18
_HDR_WHITE_NITS = 203  # BT.2408's reference white
_KNEE = 0.75  # the share of that white above which light is compressed
_OVERLAP = 1 / 8  # of a 360° picture's width
_PROFILE_DATE = np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes()


class Space(NamedTuple):
    """A colour space, as two conversions of H×W×3 integers."""

    to_srgb: Edit
    from_srgb: Edit
    only_clips: bool = False
    """Whether a round trip through sRGB returns an 8-bit colour to within a level, unless it is clipped there."""

    def restored(self, stored: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Add the change between two sRGB pictures to `stored`. What sRGB can't hold is thus kept, not clipped."""
        result = self.from_srgb(after)
        if self.only_clips and stored.dtype == np.uint8 and cv2.norm(before, after, cv2.NORM_INF) > 0:
            # A shortcut: `result` is right already, except at the pixels that sRGB clipped.
            clipped = np.flatnonzero(cv2.inRange(before, (1, 1, 1), (254, 254, 254)) == 0)
            if len(clipped) == 0:
                return result
            if len(clipped) < len(result.reshape(-1, 3)) / 8:  # picking out many more is slower than converting all
                parts = (x.reshape(-1, 1, 3).take(clipped, 0) for x in (stored, before, result))
                result.reshape(-1, 1, 3)[clipped] = self._moved(*parts)
                return result
        return self._moved(stored, before, result)

    def _moved(self, stored: np.ndarray, srgb: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Return `stored + end − start`, where `start` is `srgb` converted back to this space."""
        start = self.from_srgb(srgb)
        return cv2.subtract(cv2.add(stored, cv2.subtract(end, start)), cv2.subtract(start, end))  # these saturate


def prepared(stored: np.ndarray, space: Space | None, wraps: bool) -> tuple[np.ndarray, Edit]:
    """Return H×W×3 integers in sRGB, and the function that turns an edit of them back into `space`.

    A picture that `wraps` around is continued past its right end. The edit's two copies of that part are then blended.
    """
    srgb = space.to_srgb(stored) if space else stored
    width = stored.shape[1]
    overlap = int(width * _OVERLAP) if wraps else 0

    def restore(edited: np.ndarray) -> np.ndarray:
        if overlap:
            share = np.linspace(0, 1, overlap, dtype=np.float32)[:, None]
            edited[:, :overlap] = (edited[:, :overlap] * share + edited[:, width:] * (1 - share)).round()
            edited = np.ascontiguousarray(edited[:, :width])
        return space.restored(stored, srgb, edited) if space else edited

    if overlap:
        return cv2.copyMakeBorder(srgb, 0, 0, 0, overlap, cv2.BORDER_WRAP), restore
    return srgb, restore


def of_bits(bits: int) -> Space:
    """The space of 16-bit samples that use only their lowest `bits`."""
    return Space(lambda stored: stretched(stored, bits), lambda srgb: srgb >> (16 - bits))


@lru_cache(16)
def of_profile(profile: bytes, grey: bool) -> Space | None:
    """The space of an ICC profile. It is None for sRGB, and for a damaged or misplaced one, which viewers ignore."""
    import imagecodecs

    grey = grey and profile[16:20] == b"GRAY"
    srgb = imagecodecs.cms_profile("srgb")
    kind = "gray" if grey else "rgb"

    def convert(pixels: np.ndarray, source: bytes, source_kind: str, target: bytes, target_kind: str) -> np.ndarray:
        result = imagecodecs.cms_transform(
            np.ascontiguousarray(pixels[..., 0] if source_kind == "gray" else pixels),
            source,
            target,
            colorspace=source_kind,
            outcolorspace=target_kind,
            planar=False,
            intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
            flags=imagecodecs.CMS.FLAGS.HIGHRESPRECALC,
        )
        return np.dstack([result] * 3) if target_kind == "gray" else result

    space = Space(
        to_srgb=lambda stored: convert(stored, profile, kind, srgb, "rgb"),
        from_srgb=lambda pixels: convert(pixels, srgb, "rgb", profile, kind),
    )
    # Try the profile on a grid of 8×8×8 colours.
    samples = np.indices((8, 8, 8), np.uint8).T.reshape(8, 64, 3) * np.uint8(36)
    if grey:
        samples = samples[..., :1].repeat(3, 2)
    try:
        shown = space.to_srgb(samples)
    except imagecodecs.CmsError:
        return None
    if cv2.absdiff(shown, samples).max() <= 2:
        return None
    try:
        returned = space.from_srgb(shown)
    except imagecodecs.CmsError:
        raise CasdyfError("its colour profile converts only one way, as a scanner's may. Convert it to sRGB.") from None
    unclipped = ((shown > 0) & (shown < 255)).all(2)
    return space._replace(only_clips=cv2.absdiff(returned, samples)[unclipped].max(initial=0) <= 1)


def of_code_points(primaries: int, transfer: int, dtype: np.dtype) -> Space | None:
    """The space that a video or a PNG names, or None if it is close to sRGB."""
    wide = _WIDE_PRIMARIES.get(primaries)
    levels = _levels(dtype)
    if transfer in (_PQ, _HLG):
        return _of_curve(_hdr_light(levels, transfer), wide or _SRGB)
    if transfer == _LINEAR:
        return _of_curve(levels, wide or _SRGB)
    return _of_curve(srgb_light(levels), wide) if wide else None


def of_gamma(gamma: float | None, primaries: Sequence[float] | None, dtype: np.dtype) -> Space | None:
    """The space of a power curve and primaries, or None if it is close to sRGB. What is None is taken from sRGB."""
    has_srgb_curve = gamma is None or abs(gamma - 2.2) < 0.05  # files write 2.2 for it
    if has_srgb_curve and np.allclose(primaries or _SRGB, _SRGB, atol=0.005):
        return None
    levels = _levels(dtype)
    return _of_curve(srgb_light(levels) if gamma is None else levels**gamma, primaries or _SRGB)


def srgb_light(level: np.ndarray) -> np.ndarray:
    """Decode sRGB's values in [0, 1] to linear light."""
    return np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)


def undated(profile: bytes) -> bytes:
    """Give a new ICC profile a fixed date. With today's, no two results would be the same file."""
    return profile[:24] + _PROFILE_DATE + profile[36:]


def _of_curve(light: np.ndarray, primaries: Sequence[float]) -> Space:
    """Return the space in which each stored value has the linear `light`, with white at 1.

    HDR's highlights are compressed on the way to sRGB, but not expanded on the way back: that would make a sky glare.
    """
    compressed = light
    if light[-1] > 1.01:
        excess = (light - _KNEE).clip(0)
        compressed = light - excess**2 / (excess + 1 - _KNEE)
    matrix = np.linalg.solve(_to_xyz(_SRGB), _to_xyz(primaries))
    light_of_srgb = srgb_light(_levels(np.dtype(np.uint16)))
    decode = _decoding_table(compressed)
    encode = _encoding_table(light)
    decode_srgb = _decoding_table(light_of_srgb)
    encode_srgb = _encoding_table(light_of_srgb)
    return Space(
        lambda stored: encode_srgb[cv2.transform(decode[stored], matrix)],
        lambda srgb: encode[cv2.transform(decode_srgb[srgb], np.linalg.inv(matrix))],
    )


def _decoding_table(light: np.ndarray) -> np.ndarray:
    """Return the look-up table from stored values to 16-bit linear light, given each value's `light`."""
    return (light * 65535).round().astype(np.uint16)


def _encoding_table(light: np.ndarray) -> Any:
    """Return the inverse of `_decoding_table`."""
    stored = np.interp(_levels(np.dtype(np.uint16)), light, np.arange(len(light)))
    return stored.round().astype(np.min_scalar_type(len(light) - 1))


def _hdr_light(level: np.ndarray, transfer: int) -> np.ndarray:
    """Decode BT.2100's curves to linear light. HLG is shown as on a display of 1,000 nits."""
    if transfer == _PQ:
        root = level ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((level - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(level <= 0.5, level**2 / 3, bright) ** 1.2
    return nits / _HDR_WHITE_NITS


def _to_xyz(primaries: Sequence[float]) -> np.ndarray:
    """The matrix from linear RGB to XYZ, scaled so that white is (1, 1, 1)."""
    x, y = np.reshape(primaries, (4, 2)).T
    white, colours = np.hsplit(np.stack([x, y, 1 - x - y]), [1])
    return colours * np.linalg.solve(colours, white).T / white


def _levels(dtype: np.dtype) -> np.ndarray:
    return np.linspace(0, 1, np.iinfo(dtype).max + 1)
