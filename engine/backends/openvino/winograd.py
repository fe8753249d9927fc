"""3×3 convolutions of reflected feature maps by Winograd's method, after Lavin and Gray (2016).

Along one axis, a patch of six values gives a tile of four with half of the multiplications. FP32
does that on both axes. INT8 does it on the rows alone, because each axis multiplies its noise.
"""

from functools import reduce
from typing import Any

import numpy as np

from engine.backends.openvino import int8
from engine.backends.openvino.int8 import ops, ov
from engine.support.arrays import Array

TILE, PATCH = 4, 6
LEAST_CHANNELS, LEAST_PIXELS = 128, 32 * 32  # below either, the transforms cost the gain
RANGES_SUFFIX = "/winograd"  # after a weight's name: the ranges of its transformed input, by row

# The points 0, ±2/3, ±3/2 and infinity multiply the noise least, and give a patch whole weights.
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])
PATCH_IN = np.array(
    [
        [36, 0, -97, 0, 36, 0],
        [0, 18, 27, -8, -12, 0],
        [0, -18, 27, 8, -12, 0],
        [0, -12, -8, 27, 18, 0],
        [0, 12, -8, -27, 18, 0],
        [0, 36, 0, -97, 0, 36],
    ]
)


def _powers(count: int) -> Array:
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_KERNEL_IN = _powers(3) / np.diag(PATCH_IN @ _powers(PATCH).T)[:, None]
_TILE_OUT = _powers(TILE).T


def suits(kernel_shape: tuple[int, ...], stride: int) -> bool:
    outputs, inputs, side, _ = kernel_shape
    return (side, stride) == (3, 1) and min(inputs, outputs) >= LEAST_CHANNELS


def in_int8(x: Any, kernel: Array, value_range: Array, row_ranges: Array, weight_bits: int) -> Any:
    """`x` has no border yet. No step leaves channels-last, which would cost the gain."""
    _, channels, height, _ = x.shape
    spare = -height % TILE
    padded = ops.pad(x, np.array([0, 0, 1, 1]), np.array([0, 0, 1 + spare, 1]), "reflect")
    levels, products = int8.quantized(padded.output(0), value_range), []
    for taps, mix, ends in zip(PATCH_IN, _KERNEL_IN, np.hsplit(row_ranges, PATCH), strict=True):
        each_channel = np.tile(taps[:, None], (channels, 1, 1, 1, 1))
        weights = int8.weights(each_channel, levels.step.reshape(-1, 1, 1, 1, 1))
        row = ops.group_convolution(levels.node, weights, [TILE, 1], [0, 0], [0, 0], [1, 1])
        row = int8.shifted(row, taps.sum() * levels.low).output(0)
        products.append(int8.convolution(row, (mix @ kernel)[:, :, None], ends, weight_bits))
    rows = [_weighted_sum(products, shares) for shares in _TILE_OUT]
    y = ops.shuffle_channels(ops.concat(rows, 2), 2, TILE)
    return ops.slice(y, *(np.array([n]) for n in (0, height, 1, 2))) if spare else y


def _weighted_sum(maps: list[Any], shares: Array) -> Any:
    pairs = zip(maps, shares.astype(np.float32), strict=True)
    return reduce(ops.add, [x if s == 1 else ops.multiply(x, s) for x, s in pairs if s])


def _on_both_axes(matrix: Array) -> Array:
    return np.kron(matrix, matrix).astype(np.float32)


def _patch_positions(side: int) -> Array:
    """(PATCH, tiles) along one axis. The reflection padding is in these, so it costs nothing."""
    reflected = np.pad(np.arange(side), (1, 1 + -side % TILE), mode="reflect")
    return reflected[np.arange(PATCH)[:, None] + np.arange(0, side, TILE)]


def in_fp32(x: Any, kernel: Array) -> Any:
    """`x` has no border yet."""
    _, inputs, height, width = x.shape
    outputs, points = len(kernel), PATCH**2
    rows, columns = _patch_positions(height), _patch_positions(width)
    sources = rows[:, None, :, None] * width + columns[None, :, None, :]
    tiles = sources[0, 0].size
    order = np.arange(TILE**2 * tiles).reshape(TILE, TILE, *sources.shape[2:])
    targets = order.transpose(2, 0, 3, 1).reshape(TILE * rows.shape[1], -1)[:height, :width]
    weights = _on_both_axes(_KERNEL_IN) @ kernel.transpose(2, 3, 1, 0).reshape(9, -1)
    weights = ov.op.Constant(ov.Tensor(weights.reshape(-1, inputs, outputs)))

    def shaped(value: Any, *shape: int) -> Any:
        return ops.reshape(value, np.array(shape), False)

    def product_of(left: Any, right: Any) -> Any:
        return ops.matmul(left, right, False, False)

    pixels = shaped(ops.transpose(x, np.array([0, 2, 3, 1])), -1, inputs)
    patches = shaped(ops.gather(pixels, sources.ravel().astype(np.int32), 0), points, -1)
    spectra = shaped(product_of(_on_both_axes(PATCH_IN), patches), points, tiles, inputs)
    mixed = shaped(product_of(spectra, weights), points, -1)
    tiled = shaped(product_of(_on_both_axes(_TILE_OUT), mixed), -1, outputs)
    pixels = ops.gather(tiled, targets.ravel().astype(np.int32), 0)
    return ops.transpose(shaped(pixels, 1, height, width, outputs), np.array([0, 3, 1, 2]))
