"""A 3×3 convolution in INT8 or FP8, which also measures its result for the norm after it.

A program multiplies the kernel by a tile of pixels, shifted once for each tap. The channels are the
product's rows, so that a channel's statistics stay within a few threads.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from triton.tools.tensor_descriptor import TensorDescriptor

from dmit_core.kernel_norm import in_eight_bits, with_moments
from engine.backends.gpu.eight_bits import FORMATS, quantized_kernel


class Tiling(NamedTuple):
    rows: int
    columns: int
    outputs: int
    warps: int
    stages: int


LARGE, SMALL = Tiling(16, 16, 128, 8, 3), Tiling(8, 16, 64, 4, 3)
LARGE_SHARED_BYTES = 220 << 10
LARGE_PROGRAMS = 100  # with fewer, much of the GPU would stand idle
MERGED_CHANNELS = 32


@triton.jit(do_not_specialize=["height", "width"])
def convolve(
    x: tl.tensor_descriptor,  # (N, H + 2 BORDER, W + 2 BORDER, CHANNELS) in eight bits
    kernel: tl.tensor_descriptor,  # (CHANNELS, 3 × 3 × CHANNELS) in the same
    y: tl.tensor_descriptor,  # (N, H, W, CHANNELS)
    scales: tl.tensor,  # (CHANNELS) in FP32
    moments: tl.tensor,  # (N, tiles, 3, CHANNELS): a tile's mean, summed squares and pixels
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    BORDER: tl.constexpr,  # 1 where the input has its reflection; beyond its edge, it reads zeros
) -> None:
    ROWS: tl.constexpr = y.block_shape[1]
    COLUMNS: tl.constexpr = y.block_shape[2]
    OUTPUTS: tl.constexpr = y.block_shape[3]
    DEPTH: tl.constexpr = x.block_shape[3]
    first, tile, picture = tl.program_id(0) * OUTPUTS, tl.program_id(1), tl.program_id(2)
    across = tl.cdiv(width, COLUMNS)
    top, left = tile // across * ROWS, tile % across * COLUMNS

    sums = tl.zeros((OUTPUTS, ROWS * COLUMNS), tl.int32 if x.dtype.is_int() else tl.float32)
    for step in range(9 * CHANNELS // DEPTH):
        tap, channel = step // (CHANNELS // DEPTH), step % (CHANNELS // DEPTH) * DEPTH
        pixels = x.load(
            [picture, top + tap // 3 + BORDER - 1, left + tap % 3 + BORDER - 1, channel]
        )
        weights = kernel.load([first, step * DEPTH])
        sums = tl.dot(weights, pixels.reshape(ROWS * COLUMNS, DEPTH).T, sums, out_dtype=sums.dtype)

    outputs = first + tl.arange(0, OUTPUTS)
    results = sums.to(tl.float32) * tl.load(scales + outputs, outputs < CHANNELS)[:, None]
    results = results.to(y.dtype)
    y.store([picture, top, left, first], results.T.reshape(1, ROWS, COLUMNS, OUTPUTS))

    # Of the rounded values, or the norm would magnify a flat picture's rounding.
    place = tl.arange(0, ROWS * COLUMNS)[None, :]
    inside = (top + place // COLUMNS < height) & (left + place % COLUMNS < width)
    count = (tl.minimum(ROWS, height - top) * tl.minimum(COLUMNS, width - left)).to(tl.float32)
    mean = tl.sum(tl.where(inside, results.to(tl.float32), 0.0), 1) / count
    offsets = tl.where(inside, results.to(tl.float32) - mean[:, None], 0.0)
    moments += (picture * tl.num_programs(1) + tile) * 3 * CHANNELS + outputs
    tl.store(moments, mean, outputs < CHANNELS)
    tl.store(moments + CHANNELS, tl.sum(offsets * offsets, 1), outputs < CHANNELS)
    tl.store(moments + 2 * CHANNELS, count, outputs < CHANNELS)


@triton.jit(do_not_specialize=["tiles", "pixels"])
def merge_tiles(
    moments: tl.tensor,
    merged: tl.tensor,  # (N, 1, 2, CHANNELS), as `dmit_core.kernels.measure` gives one run
    tiles: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    channels = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    moments += tl.program_id(1) * tiles * 3 * CHANNELS + channels
    pivot = tl.load(moments)
    sums = tl.zeros((32, BLOCK), tl.float32)
    squares = tl.zeros_like(sums)
    for start in range(0, tiles, 32):
        tile = start + tl.arange(0, 32)[:, None]
        places = moments[None, :] + tile * 3 * CHANNELS
        means = tl.load(places, tile < tiles, 0.0) - pivot[None, :]
        counts = tl.load(places + 2 * CHANNELS, tile < tiles, 0.0)
        sums += counts * means
        squares += counts * means * means + tl.load(places + CHANNELS, tile < tiles, 0.0)
    total = tl.sum(sums, 0)
    merged += tl.program_id(1) * 2 * CHANNELS + channels
    tl.store(merged, pivot + total / pixels)
    tl.store(merged + CHANNELS, tl.sum(squares, 0) - total * total / pixels)


def _tiling(x: Tensor) -> Tiling:
    programs = x.numel() // (LARGE.rows * LARGE.columns * LARGE.outputs)
    if not x.is_cuda or programs < LARGE_PROGRAMS:
        return SMALL
    room = torch.cuda.get_device_properties(x.device).shared_memory_per_block_optin
    return LARGE if room >= LARGE_SHARED_BYTES else SMALL


class EightBitConv(nn.Module):
    """It reads the eight bits that the `KernelNorm` before it wrote, with `step` as their unit."""

    def __init__(self, conv: nn.Conv2d, precision: str, step: float) -> None:
        super().__init__()
        values, units = quantized_kernel(conv.weight.numpy(), precision)
        self.dtype: torch.dtype = getattr(torch, FORMATS[precision].dtype.name)
        kernel = np.ascontiguousarray(values.transpose(0, 2, 3, 1)).view(np.uint8)
        self.kernel = nn.Buffer(torch.from_numpy(kernel).flatten(1))
        self.scales = nn.Buffer(torch.from_numpy(units * np.float32(step)))

    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), quantized = x.shape, in_eight_bits(x)
        (rows, columns, outputs, warps, stages), depth = _tiling(x), min(channels & -channels, 128)
        tiles = triton.cdiv(height, rows) * triton.cdiv(width, columns)
        y = x.new_empty(batch, height, width, channels)
        moments = self.scales.new_empty(batch, tiles, 3, channels)
        merged = self.scales.new_empty(batch, 1, 2, channels)
        convolve[triton.cdiv(channels, outputs), tiles, batch](
            TensorDescriptor.from_tensor(quantized, [1, rows, columns, depth]),
            TensorDescriptor.from_tensor(self.kernel.view(self.dtype), [outputs, depth]),
            TensorDescriptor.from_tensor(y, [1, rows, columns, outputs]),
            *(self.scales, moments, height, width, channels),
            BORDER=(quantized.shape[1] - height) // 2,
            num_warps=warps,
            num_stages=stages,
        )
        merge_tiles[channels // MERGED_CHANNELS, batch](
            moments, merged, tiles, height * width, channels, MERGED_CHANNELS
        )
        return with_moments(y.permute(0, 3, 1, 2), merged)
