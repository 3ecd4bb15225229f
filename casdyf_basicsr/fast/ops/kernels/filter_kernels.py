"""The dynamic filter, and its two bands Y and X − Y with their BatchNorm and LeakyReLU.

The bands are filtered again wherever they are needed, so the backward pass keeps nothing but X.
`taps` is images × 9 × channels. `norms` has 8 rows: mean, variance, gain and bias, each for the low band and then
the high one. `sums` is images × tiles × rows × channels.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

_SIZES = ["height", "width", "vectors"]


@triton.jit
def _tile(
    height: tensor, width: tensor, vectors: tensor, VECTOR: constexpr, PIXELS: constexpr, CHANNELS: constexpr
) -> tuple[tensor, ...]:
    """This program's rows, columns and channels; the channel count; its image's offset; and what lies inside."""
    channels = vectors * VECTOR
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    c = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    base = tl.program_id(2).to(tl.int64) * height * width * channels
    inside = (pixel < height * width)[:, None] & (c < channels)[None, :]
    return pixel // width, pixel % width, c, channels, base, inside


@triton.jit
def _offsets(row: tensor, column: tensor, c: tensor, width: tensor, channels: tensor) -> tensor:
    return ((row * width + column) * channels)[:, None] + c[None, :]


@triton.jit
def _reflect(index: tensor, size: tensor) -> tensor:
    return tl.minimum(tl.abs(index), 2 * size - 2 - index)


@triton.jit
def _row(table: tensor, index: tensor, c: tensor, channels: tensor) -> tensor:
    """Row `index` of a per-channel table, ready to broadcast over pixels."""
    return tl.load(table + index * channels + c[None, :], c[None, :] < channels, 1.0)


@triton.jit
def _store_sum(sums: tensor, values: tensor, index: constexpr, ROWS: constexpr, c: tensor, channels: tensor) -> None:
    tile = tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)
    tl.store(sums + (tile * ROWS + index) * channels + c, tl.sum(values, 0), c < channels)


@triton.jit
def _bands(
    image: tensor,
    taps: tensor,
    row: tensor,
    column: tensor,
    c: tensor,
    inside: tensor,
    height: tensor,
    width: tensor,
    channels: tensor,
) -> tuple[tensor, tensor]:
    low = tl.zeros(inside.shape, tl.float32)
    centre = low
    for tap in tl.static_range(9):
        at = _offsets(
            _reflect(row + (tap // 3 - 1), height), _reflect(column + (tap % 3 - 1), width), c, width, channels
        )
        value = tl.load(image + at, inside, 0.0).to(tl.float32)
        low += value * _row(taps, tl.program_id(2) * 9 + tap, c, channels)
        if tap == 4:
            centre = value
    return low, centre - low


@triton.jit
def _normalise(
    band: tensor, norms: tensor, BAND: constexpr, eps: tensor, c: tensor, channels: tensor
) -> tuple[tensor, tensor, tensor]:
    """The standardised band, BatchNorm's output, and the output's slope in the band."""
    scale = tl.rsqrt(_row(norms, 2 + BAND, c, channels) + eps)
    gain = _row(norms, 4 + BAND, c, channels)
    standard = (band - _row(norms, BAND, c, channels)) * scale
    return standard, standard * gain + _row(norms, 6 + BAND, c, channels), gain * scale


@triton.jit(do_not_specialize=_SIZES)
def filter_forward(
    x: tensor,
    taps: tensor,
    bias: tensor,
    out: tensor,
    height: tensor,
    width: tensor,
    vectors: tensor,
    VECTOR: constexpr,
    PIXELS: constexpr,
    CHANNELS: constexpr,
) -> None:
    row, column, c, channels, base, inside = _tile(height, width, vectors, VECTOR, PIXELS, CHANNELS)
    low, _ = _bands(x + base, taps, row, column, c, inside, height, width, channels)
    if bias is not None:
        low += _row(bias, 0, c, channels)
    tl.store(out + base + _offsets(row, column, c, width, channels), low, inside)


@triton.jit(do_not_specialize=_SIZES)
def filter_backward(
    x: tensor,
    taps: tensor,
    grad: tensor,
    direct: tensor,
    grad_x: tensor,
    sums: tensor,
    height: tensor,
    width: tensor,
    vectors: tensor,
    VECTOR: constexpr,
    PIXELS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """`grad_x` is `direct` plus what comes back through the filter; `sums` gets the 9 taps' gradients."""
    row, column, c, channels, base, inside = _tile(height, width, vectors, VECTOR, PIXELS, CHANNELS)
    here = _offsets(row, column, c, width, channels)
    value = tl.load(x + base + here, inside, 0.0).to(tl.float32)
    total = tl.zeros(inside.shape, tl.float32)
    if direct is not None:
        total = tl.load(direct + base + here, inside, 0.0).to(tl.float32)

    for tap in tl.static_range(9):
        # The outputs that read this pixel through this tap: one straight, and near an edge those that were reflected.
        down, right = tap // 3 - 1, tap % 3 - 1
        reached = tl.zeros(inside.shape, tl.float32)
        for mirror_row in tl.static_range(1 if tap // 3 == 1 else 2):
            for mirror_column in tl.static_range(1 if tap % 3 == 1 else 2):
                from_row, row_reads = _reader(row, down, height, mirror_row)
                from_column, column_reads = _reader(column, right, width, mirror_column)
                at = _offsets(from_row, from_column, c, width, channels)
                reached += tl.load(grad + base + at, inside & (row_reads & column_reads)[:, None], 0.0).to(tl.float32)
        total += reached * _row(taps, tl.program_id(2) * 9 + tap, c, channels)
        _store_sum(sums, reached * value, tap, 9, c, channels)
    tl.store(grad_x + base + here, total, inside)


@triton.jit
def _reader(index: tensor, step: tensor, size: tensor, MIRRORED: constexpr) -> tuple[tensor, tensor]:
    if MIRRORED:
        reader = index + step
        reads = reader == (step + 1) // 2 * (size - 1)
    else:
        reader = index - step
        reads = (reader >= 0) & (reader < size)
    return reader, reads


@triton.jit(do_not_specialize=_SIZES)
def band_moments(
    x: tensor,
    taps: tensor,
    sums: tensor,
    height: tensor,
    width: tensor,
    vectors: tensor,
    VECTOR: constexpr,
    PIXELS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """Sums of the two bands, then of their squares."""
    row, column, c, channels, base, inside = _tile(height, width, vectors, VECTOR, PIXELS, CHANNELS)
    low, high = _bands(x + base, taps, row, column, c, inside, height, width, channels)
    _store_sum(sums, low, 0, 4, c, channels)
    _store_sum(sums, high, 1, 4, c, channels)
    _store_sum(sums, low * low, 2, 4, c, channels)
    _store_sum(sums, high * high, 3, 4, c, channels)


@triton.jit(do_not_specialize=_SIZES)
def bands_forward(
    x: tensor,
    taps: tensor,
    norms: tensor,
    out_low: tensor,
    out_high: tensor,
    eps: tensor,
    height: tensor,
    width: tensor,
    vectors: tensor,
    VECTOR: constexpr,
    PIXELS: constexpr,
    CHANNELS: constexpr,
) -> None:
    row, column, c, channels, base, inside = _tile(height, width, vectors, VECTOR, PIXELS, CHANNELS)
    here = _offsets(row, column, c, width, channels)
    low, high = _bands(x + base, taps, row, column, c, inside, height, width, channels)
    _, low, _ = _normalise(low, norms, 0, eps, c, channels)
    _, high, _ = _normalise(high, norms, 1, eps, c, channels)
    tl.store(out_low + base + here, tl.where(low > 0, low, 0.01 * low), inside)
    tl.store(out_high + base + here, tl.where(high > 0, high, 0.01 * high), inside)


@triton.jit(do_not_specialize=_SIZES)
def bands_backward(
    x: tensor,
    taps: tensor,
    norms: tensor,
    grad_low: tensor,
    grad_high: tensor,
    sums: tensor,
    means: tensor,
    grad_filtered: tensor,
    direct: tensor,
    eps: tensor,
    height: tensor,
    width: tensor,
    vectors: tensor,
    VECTOR: constexpr,
    PIXELS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """BatchNorm's two passes: first the `sums` for the gains and biases; then, from their `means`, the maps."""
    row, column, c, channels, base, inside = _tile(height, width, vectors, VECTOR, PIXELS, CHANNELS)
    here = _offsets(row, column, c, width, channels)
    low, high = _bands(x + base, taps, row, column, c, inside, height, width, channels)
    low, low_out, low_slope = _normalise(low, norms, 0, eps, c, channels)
    high, high_out, high_slope = _normalise(high, norms, 1, eps, c, channels)
    at_low = tl.load(grad_low + base + here, inside, 0.0).to(tl.float32) * tl.where(low_out > 0, 1.0, 0.01)
    at_high = tl.load(grad_high + base + here, inside, 0.0).to(tl.float32) * tl.where(high_out > 0, 1.0, 0.01)
    if sums is not None:
        _store_sum(sums, at_low * low, 0, 4, c, channels)
        _store_sum(sums, at_high * high, 1, 4, c, channels)
        _store_sum(sums, at_low, 2, 4, c, channels)
        _store_sum(sums, at_high, 3, 4, c, channels)
    else:
        at_low = (at_low - low * _row(means, 0, c, channels) - _row(means, 2, c, channels)) * low_slope
        at_high = (at_high - high * _row(means, 1, c, channels) - _row(means, 3, c, channels)) * high_slope
        tl.store(grad_filtered + base + here, at_low - at_high, inside)
        tl.store(direct + base + here, at_high, inside)
