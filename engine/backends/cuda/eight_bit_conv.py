"""A 3×3 convolution in INT8 or FP8, as one matrix product over shifted pixels."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from dmit_core.kernel_norm import in_eight_bits
from engine.backends.gpu.eight_bits import FORMATS, quantized_kernel

# Pixels and output channels of a program, its warps and its stages. Each GPU times them once.
TILINGS = (128, 256, 8, 3), (128, 128, 4, 4), (64, 64, 4, 4)
_CONFIGS = [
    triton.Config({"PIXELS": pixels, "OUTPUTS": outputs}, num_warps=warps, num_stages=stages)
    for pixels, outputs, warps, stages in TILINGS
]


@triton.jit(do_not_specialize=["height", "width"])
def convolve(
    x: tl.tensor,  # (N, H + 2 BORDER, W + 2 BORDER, CHANNELS) in eight bits
    kernel: tl.tensor,  # (CHANNELS, 3, 3, CHANNELS) in the same, the outputs first
    scales: tl.tensor,  # (CHANNELS) in FP32
    y: tl.tensor,  # (N, H, W, CHANNELS)
    total: tl.tensor,  # N H W
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,  # the channels of one step
    BORDER: tl.constexpr,  # 1 where the input has its reflection, or 0 to pad with zeros
    PIXELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    columns = tl.cdiv(CHANNELS, OUTPUTS)
    targets = tl.program_id(0) // columns * PIXELS + tl.arange(0, PIXELS)
    wanted = tl.program_id(0) % columns * OUTPUTS + tl.arange(0, OUTPUTS)
    pixel, output = targets % total, wanted % CHANNELS  # spare lanes repeat, and are not stored
    row, column, stride = pixel // width % height, pixel % width, width + 2 * BORDER
    corner = (pixel // (height * width) * (height + 2 * BORDER) + row) * stride + column
    corner += (BORDER - 1) * (stride + 1)
    depth = tl.arange(0, DEPTH)
    sources = x + corner.to(tl.int64)[:, None] * CHANNELS + depth[None, :]
    weights = kernel + output[None, :] * (9 * CHANNELS) + depth[:, None]

    sums = tl.zeros((PIXELS, OUTPUTS), tl.int32 if x.dtype.element_ty.is_int() else tl.float32)
    for step in range(9 * CHANNELS // DEPTH):
        tap, first = step // (CHANNELS // DEPTH), step % (CHANNELS // DEPTH) * DEPTH
        places = sources + (tap // 3 * stride + tap % 3) * CHANNELS + first
        if BORDER:
            values = tl.load(places)
        else:
            down, across = row + tap // 3 - 1, column + tap % 3 - 1
            inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
            values = tl.load(places, inside[:, None], 0.0)
        sums = tl.dot(values, tl.load(weights + step * DEPTH), sums, out_dtype=sums.dtype)

    results = sums.to(tl.float32) * tl.load(scales + output)[None, :]
    places = y + targets.to(tl.int64)[:, None] * CHANNELS + wanted[None, :]
    used = (targets < total)[:, None] & (wanted < CHANNELS)[None, :]
    tl.store(places, results.to(y.dtype.element_ty), used)


_tuned = triton.autotune(
    _CONFIGS[-1:] if triton.knobs.runtime.interpret else _CONFIGS,
    key=["total", "CHANNELS"],
    cache_results=True,
)(convolve)


class EightBitConv(nn.Module):
    """It reads the eight bits that the `KernelNorm` before it wrote, with `step` as their unit."""

    def __init__(self, conv: nn.Conv2d, precision: str, step: float) -> None:
        super().__init__()
        values, units = quantized_kernel(conv.weight.numpy(), precision)
        self.dtype: torch.dtype = getattr(torch, FORMATS[precision].dtype.name)
        kernel = np.ascontiguousarray(values.transpose(0, 2, 3, 1)).view(np.uint8)
        self.kernel = nn.Buffer(torch.from_numpy(kernel))
        self.scales = nn.Buffer(torch.from_numpy(units * np.float32(step)))

    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), quantized = x.shape, in_eight_bits(x)
        total, depth = batch * height * width, min(channels & -channels, 128)
        y, border = x.new_empty(batch, height, width, channels), (quantized.shape[1] - height) // 2

        def grid(tiling: dict[str, int]) -> tuple[int]:
            return (
                triton.cdiv(total, tiling["PIXELS"]) * triton.cdiv(channels, tiling["OUTPUTS"]),
            )

        operands = quantized, self.kernel.view(self.dtype), self.scales, y
        _tuned[grid](*operands, total, height, width, channels, depth, border)
        return y.permute(0, 3, 1, 2)
