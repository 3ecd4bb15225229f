"""Convolution as a matrix product of pixels × (tap, channel) with the weight; the patches are never stored."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

_SIZES = ["pixels", "width", "in_vectors", "out_vectors", "dilation"]


@triton.jit
def _activate(x: tensor, KIND: constexpr) -> tensor:
    if KIND == "gelu":
        wide = x.to(tl.float32)
        x = (0.5 * wide * (1 + tl.erf(wide * 0.7071067811865476))).to(x.dtype)
    if KIND == "lrelu":
        x = tl.where(x > 0, x, (0.01 * x.to(tl.float32)).to(x.dtype))
    return x


@triton.jit
def _derivative(x: tensor, KIND: constexpr) -> tensor:
    if KIND == "gelu":
        slope = 0.5 * (1 + tl.erf(x * 0.7071067811865476)) + x * tl.exp(-0.5 * x * x) * 0.3989422804014327
    else:
        slope = tl.where(x > 0, 1.0, 0.01)
    return slope


@triton.jit
def _patches(
    image: tensor,
    pixel: tensor,
    column: tensor,
    k: tensor,
    pixels: tensor,
    width: tensor,
    channels: tensor,
    dilation: tensor,
    SIDE: constexpr,
) -> tensor:
    """Entries `k` of each pixel's patch, zero outside the image."""
    if SIDE == 1:
        source = pixel[:, None]
        channel = k
        inside = (source < pixels) & (k < channels)[None, :]
    else:
        tap = k // channels
        channel = k % channels
        right = (tap % SIDE - SIDE // 2) * dilation
        source = pixel[:, None] + ((tap // SIDE - SIDE // 2) * dilation * width + right)[None, :]
        source_column = column[:, None] + right[None, :]
        inside = (source >= 0) & (source < pixels) & (source_column >= 0) & (source_column < width)
        inside = inside & (k < SIDE * SIDE * channels)[None, :]
    return tl.load(image + source * channels + channel[None, :], inside, 0.0)


@triton.jit(do_not_specialize=[*_SIZES, "per_image"])
def convolve(
    x: tensor,
    weight: tensor,
    bias: tensor,
    slopes: tensor,
    residual: tensor,
    activated: tensor,
    out: tensor,
    before_prelu: tensor,
    pixels: tensor,
    width: tensor,
    in_vectors: tensor,
    out_vectors: tensor,
    dilation: tensor,
    per_image: tensor,
    SIDE: constexpr,
    IN_VECTOR: constexpr,
    OUT_VECTOR: constexpr,
    ACTIVATION: constexpr,
    PRECISION: constexpr,
    PIXELS: constexpr,
    OUTS: constexpr,
    DEPTH: constexpr,
) -> None:
    """The forward pass; or, given `activated`, the gradient at a map that went through ACTIVATION."""
    ins, outs = in_vectors * IN_VECTOR, out_vectors * OUT_VECTOR
    depth = SIDE * SIDE * ins
    image = tl.program_id(1).to(tl.int64)
    out_tiles = tl.cdiv(outs, OUTS)
    pixel = tl.program_id(0) // out_tiles * PIXELS + tl.arange(0, PIXELS)
    o = tl.program_id(0) % out_tiles * OUTS + tl.arange(0, OUTS)
    column = pixel % width
    x += image * pixels * ins
    weight += image * per_image * outs * depth

    total = tl.zeros((PIXELS, OUTS), tl.float32)
    for start in range(0, depth, DEPTH):
        k = tl.multiple_of(start, DEPTH) + tl.arange(0, DEPTH)
        patches = _patches(x, pixel, column, k, pixels, width, ins, dilation, SIDE)
        if activated is None:
            patches = _activate(patches, ACTIVATION)
        weights = tl.load(weight + o[None, :] * depth + k[:, None], (o < outs)[None, :] & (k < depth)[:, None], 0.0)
        total = tl.dot(patches, weights, total, input_precision=PRECISION)

    base = image * pixels * outs
    at = pixel[:, None] * outs + o[None, :]
    inside = (pixel < pixels)[:, None] & (o < outs)[None, :]
    if bias is not None:
        total += tl.load(bias + o, o < outs, 0.0)[None, :]
    if before_prelu is not None:
        tl.store(before_prelu + base + at, total, inside)
    if slopes is not None:
        total = tl.where(total > 0, total, total * tl.load(slopes + o, o < outs, 0.0)[None, :])
    if activated is not None:
        total *= _derivative(tl.load(activated + base + at, inside, 0.0).to(tl.float32), ACTIVATION)
    if residual is not None:
        total += tl.load(residual + base + at, inside, 0.0).to(tl.float32)
    tl.store(out + base + at, total, inside)


@triton.jit(do_not_specialize=[*_SIZES, "span"])
def weight_gradient(
    x: tensor,
    grad: tensor,
    sums: tensor,
    pixels: tensor,
    width: tensor,
    in_vectors: tensor,
    out_vectors: tensor,
    dilation: tensor,
    span: tensor,
    SIDE: constexpr,
    IN_VECTOR: constexpr,
    OUT_VECTOR: constexpr,
    ACTIVATION: constexpr,
    PRECISION: constexpr,
    PIXELS: constexpr,
    OUTS: constexpr,
    DEPTH: constexpr,
) -> None:
    """Fill `sums` (images × spans × (depth + 1) × outs) from `span` pixels each. The last row is the bias's."""
    ins, outs = in_vectors * IN_VECTOR, out_vectors * OUT_VECTOR
    depth = SIDE * SIDE * ins
    image = tl.program_id(2).to(tl.int64)
    out_tiles = tl.cdiv(outs, OUTS)
    first_k = tl.program_id(0) // out_tiles * DEPTH
    o = tl.program_id(0) % out_tiles * OUTS + tl.arange(0, OUTS)
    first = tl.program_id(1) * span
    last = tl.minimum(first + span, pixels)
    x += image * pixels * ins
    grad += image * pixels * outs
    sums += (image * tl.num_programs(1) + tl.program_id(1)) * (depth + 1) * outs

    if first_k < depth:
        k = first_k + tl.arange(0, DEPTH)
        column = (first + tl.arange(0, PIXELS)) % width
        advance = PIXELS % width
        total = tl.zeros((DEPTH, OUTS), tl.float32)
        for start in range(first, last, PIXELS):
            pixel = start + tl.arange(0, PIXELS)
            patches = _activate(_patches(x, pixel, column, k, pixels, width, ins, dilation, SIDE), ACTIVATION)
            grads = _patches(grad, pixel, column, o, last, width, outs, dilation, 1)
            total = tl.dot(tl.trans(patches), grads, total, input_precision=PRECISION)
            column += advance
            column = tl.where(column >= width, column - width, column)
        tl.store(sums + k[:, None] * outs + o[None, :], total, (k < depth)[:, None] & (o < outs)[None, :])
    else:
        rows = tl.zeros((PIXELS, OUTS), tl.float32)
        for start in tl.range(first, last, PIXELS, num_stages=3):
            pixel = start + tl.arange(0, PIXELS)
            rows += _patches(grad, pixel, pixel, o, last, width, outs, dilation, 1).to(tl.float32)
        tl.store(sums + depth * outs + o, tl.sum(rows, 0), o < outs)


@triton.jit(do_not_specialize=["pixels", "vectors"])
def prelu_gradient(
    grad: tensor,
    before_prelu: tensor,
    slopes: tensor,
    out: tensor,
    sums: tensor,
    pixels: tensor,
    vectors: tensor,
    VECTOR: constexpr,
    PIXELS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """The gradient before the PReLU, and in `sums` (tiles × channels) that of its slopes."""
    channels = vectors * VECTOR
    tile = tl.program_id(0).to(tl.int64)
    pixel = tile * PIXELS + tl.arange(0, PIXELS)
    c = tl.arange(0, CHANNELS)
    at = pixel[:, None] * channels + c[None, :]
    inside = (pixel < pixels)[:, None] & (c < channels)[None, :]
    g = tl.load(grad + at, inside, 0.0).to(tl.float32)
    z = tl.load(before_prelu + at, inside, 0.0).to(tl.float32)
    tl.store(out + at, tl.where(z > 0, g, g * tl.load(slopes + c, c < channels, 0.0)[None, :]), inside)
    tl.store(sums + tile * channels + c, tl.sum(tl.where(z > 0, 0.0, g * z), 0), c < channels)
