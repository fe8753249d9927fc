"""The fused op as two Triton kernels on NHWC tensors. It needs no torch.

Each picture's pixels are cut into runs, and one program takes one run of one block of channels.
`measure` writes each run's moments; `apply` merges them and writes the result. They need no
workspace and no atomics, and take inputs, then 32-bit sizes, then outputs, as TensorRT does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl

from dmit_core.constants import EPSILON

TILE = 4096  # values that a program holds at a time
WARPS = 4
PROGRAMS = 1024  # fills the largest GPUs several times over
SHORTEST_RUN = 128


@triton.jit(do_not_specialize=["pixels"])
def measure(
    x: tl.tensor,  # (N, H, W, C)
    pixels: tl.tensor,
    moments: tl.tensor,  # (N, runs, 2, C) in FP32: each run's mean and its summed squares about it
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    run, runs, picture = tl.program_id(1), tl.num_programs(1), tl.program_id(2).to(tl.int64)
    channels = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows = tl.arange(0, ROWS)[:, None]
    length = tl.cdiv(pixels, runs)
    count = tl.minimum(length, pixels - run * length)
    x += (picture * pixels + run * length) * CHANNELS
    offsets = rows * CHANNELS + channels[None, :]

    # Sums are taken about a rough mean, so that a large one cannot cancel the variance away.
    first = tl.load(x + offsets, rows < count, 0.0).to(tl.float32)
    pivot = tl.sum(first, 0) / tl.minimum(count, ROWS)
    sums = tl.where(rows < count, first - pivot[None, :], 0.0)
    squares = sums * sums
    for start in range(ROWS, count, ROWS):
        inside = start + rows < count
        values = tl.load(x + start * CHANNELS + offsets, inside, 0.0).to(tl.float32)
        values = tl.where(inside, values - pivot[None, :], 0.0)
        sums += values
        squares += values * values
    total = tl.sum(sums, 0)
    moments += (picture * runs + run) * 2 * CHANNELS
    tl.store(moments + channels, pivot + total / count)
    tl.store(moments + CHANNELS + channels, tl.sum(squares, 0) - total * total / count)


@triton.jit
def _merge(
    moments: tl.tensor,
    runs: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    CHANNELS: tl.constexpr,
    ACROSS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The mean and the variance of each of `channels`, or of all of them together."""
    length = tl.cdiv(pixels, runs)
    pivot = tl.load(moments + (0 if ACROSS else channels))
    sums = tl.zeros((16, channels.shape[0]), tl.float32)
    squares = tl.zeros_like(sums)
    for start in range(0, runs, 16):
        run = start + tl.arange(0, 16)[:, None]
        inside = (run < runs) & (channels < CHANNELS)[None, :]
        counts = tl.where(inside, tl.minimum(length, pixels - run * length), 0).to(tl.float32)
        places = moments + run * 2 * CHANNELS + channels[None, :]
        means = tl.load(places, inside, 0.0) - pivot
        sums += counts * means
        squares += counts * means * means + tl.load(places + CHANNELS, inside, 0.0)
    shift, spread = tl.sum(sums, 0) / pixels, tl.sum(squares, 0) / pixels
    if ACROSS:
        shift, spread = tl.sum(shift) / CHANNELS, tl.sum(spread) / CHANNELS
    return pivot + shift, tl.maximum(spread - shift * shift, 0.0)


@triton.jit
def _pixels(
    picture: tl.tensor, indices: tl.tensor, channels: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tensor:
    return picture + indices.to(tl.int64) * CHANNELS + channels[None, :]


@triton.jit
def reflect(position: tl.tensor, side: tl.tensor) -> tl.tensor:
    return side - 1 - tl.abs(side - 1 - tl.abs(position))


@triton.jit
def _saturated(values: tl.tensor, TYPE: tl.constexpr) -> tl.tensor:
    if TYPE.is_int():  # a cast alone would truncate
        rounded = tl.floor(tl.clamp(values, -127.0, 127.0) + 0.5).to(TYPE)
    else:
        # To three bits first, because the interpreter's own rounding loses the carry.
        bits = tl.clamp(values, -448.0, 448.0).to(tl.int32, bitcast=True)
        rounded = ((bits + (1 << 19)) >> 20 << 20).to(tl.float32, bitcast=True).to(TYPE)
    return rounded


@triton.jit(do_not_specialize=["height", "width"])
def apply(
    x: tl.tensor,  # (N, H, W, C)
    moments: tl.tensor,
    scale: tl.tensor,  # (C) in FP32, or None
    bias: tl.tensor,  # (C) or (N, C) in FP32, or None
    residual: tl.tensor,  # as `x` inside a border of RESIDUAL_BORDER, or None
    step: tl.tensor,  # (1) in FP32: the unit of `quantized`, or None
    height: tl.tensor,
    width: tl.tensor,
    y: tl.tensor,  # as `x` inside a reflected border of BORDER, ready for the next convolution
    quantized: tl.tensor,  # `y` in INT8 or FP8. Either of the two may be None
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    ACROSS: tl.constexpr,  # for a layer norm, a power of two that covers the channels; or 0
    ONE_RUN: tl.constexpr,  # the moments are the whole picture's
    BIAS_STRIDE: tl.constexpr,
    BORDER: tl.constexpr,
    RESIDUAL_BORDER: tl.constexpr,
    SLOPE: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    # Backwards, so that it starts on what `measure` has just left in the cache.
    runs = tl.num_programs(1)
    run = runs - 1 - tl.program_id(1)
    picture = (tl.num_programs(2) - 1 - tl.program_id(2)).to(tl.int64)
    channels = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pixels = height * width
    measured = 1 if ONE_RUN else runs
    moments += picture * measured * 2 * CHANNELS
    if ACROSS:
        mean, variance = _merge(moments, measured, pixels, tl.arange(0, ACROSS), CHANNELS, True)
    else:
        mean, variance = _merge(moments, measured, pixels, channels, CHANNELS, False)
    gain = tl.rsqrt(variance + EPSILON)
    if scale is not None:
        gain = gain * tl.load(scale + channels)
    if bias is not None:
        shift = tl.load(bias + picture * BIAS_STRIDE + channels)

    y_width, residual_width = width + 2 * BORDER, width + 2 * RESIDUAL_BORDER
    y_pixels = (height + 2 * BORDER) * y_width
    x += picture * pixels * CHANNELS
    if y is not None:
        y += picture * y_pixels * CHANNELS
    if quantized is not None:
        quantized += picture * y_pixels * CHANNELS
        inverse_step = 1 / tl.load(step)
    if residual is not None:
        residual += picture * (height + 2 * RESIDUAL_BORDER) * residual_width * CHANNELS
    length = tl.cdiv(y_pixels, runs)
    end = tl.minimum((run + 1) * length, y_pixels)
    for start in range(run * length, end, ROWS):
        target = start + tl.arange(0, ROWS)[:, None]
        inside = target < end
        if BORDER or RESIDUAL_BORDER:
            row = reflect(target // y_width - BORDER, height)
            column = reflect(target % y_width - BORDER, width)
            source = row * width + column
            skipped = (row + RESIDUAL_BORDER) * residual_width + column + RESIDUAL_BORDER
        else:
            source, skipped = target, target
        values = tl.load(_pixels(x, source, channels, CHANNELS), inside).to(tl.float32)
        values = (values - mean) * gain
        if bias is not None:
            values += shift
        if SLOPE != 1:
            values = tl.where(values < 0, values * SLOPE, values)
        if residual is not None:
            values += tl.load(_pixels(residual, skipped, channels, CHANNELS), inside)
        if y is not None:
            tl.store(_pixels(y, target, channels, CHANNELS), values.to(y.dtype.element_ty), inside)
        if quantized is not None:
            units = _saturated(values * inverse_step, quantized.dtype.element_ty)
            tl.store(_pixels(quantized, target, channels, CHANNELS), units, inside)


@dataclass(frozen=True)
class Variant:
    """What is compiled into a pair of kernels. Batch and size are not."""

    channels: int
    slope: float = 1.0
    across_channels: bool = False
    bias_stride: int = 0  # from one picture's bias to the next one's
    border: int = 0
    residual_border: int = 0
    one_run: bool = False

    @property
    def block(self) -> int:
        """The largest power of two that divides the channels, up to one cache line of FP16."""
        return min(self.channels & -self.channels, 64)

    @property
    def measure_constants(self) -> dict[str, Any]:
        return {"CHANNELS": self.channels, "BLOCK": self.block, "ROWS": TILE // self.block}

    @property
    def apply_constants(self) -> dict[str, Any]:
        return self.measure_constants | {
            "ACROSS": triton.next_power_of_2(self.channels) if self.across_channels else 0,
            "ONE_RUN": self.one_run,
            "BIAS_STRIDE": self.bias_stride,
            "BORDER": self.border,
            "RESIDUAL_BORDER": self.residual_border,
            "SLOPE": self.slope,
            "EPSILON": EPSILON,
        }

    # The sizes below are integers, or TensorRT's expressions, which must stand on the left.

    def moments_shape(self, batch: Any, height: Any, width: Any) -> tuple[Any, ...]:
        """Room for the most runs, so that it never shrinks as a shape profile grows."""
        return batch, _most_runs(height * width), 2, self.channels

    def grid(
        self, batch: Any, height: Any, width: Any, least: Callable[[Any, Any], Any] = min
    ) -> tuple[Any, ...]:
        """Both kernels take it. There are never more runs than pixels in one, so none is empty."""
        blocks, pixels = self.channels // self.block, height * width
        wanted = (batch * blocks + (PROGRAMS - 1)) // (batch * blocks)
        worthwhile = least((pixels + (SHORTEST_RUN - 1)) // SHORTEST_RUN, _most_runs(pixels))
        return blocks, least(wanted, worthwhile), batch


def _most_runs(pixels: Any) -> Any:
    """Every program of `apply` reads every run's moments, which must stay the lesser job."""
    return pixels // 2048 + 32
