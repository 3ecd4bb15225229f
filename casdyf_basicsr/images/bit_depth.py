"""16-bit files that hold a sensor's 10, 12 or 14 bits, and don't say so."""

import numpy as np

_FEWEST_BITS = 8
_MOST_SENSOR_BITS = 14
_STRAY_SHARE = 0.001  # hot pixels, and a resampling filter's overshoot


def fits_in(samples: np.ndarray, bits: int) -> bool:
    """Whether `bits` can hold all the samples, apart from a few strays."""
    return int(np.count_nonzero(samples >= 2**bits)) <= samples.size * _STRAY_SHARE


def used_bits(samples: np.ndarray) -> int:
    """Return the fewest bits, from 8 to 14, that 16-bit samples fit in. It is 16 if they need more."""
    used = 16
    for bits in range(_MOST_SENSOR_BITS, _FEWEST_BITS - 1, -1):
        if not fits_in(samples, bits):
            break
        used = bits
    return used


def stretched(samples: np.ndarray, bits: int) -> np.ndarray:
    """Scale samples of `bits` to all 16. Strays become white."""
    samples = np.minimum(samples, 2**bits - 1)
    return (samples << (16 - bits)) | (samples >> (2 * bits - 16))
