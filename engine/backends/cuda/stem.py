"""The 7×7 convolution of a picture, as one that fills the tensor cores.

cuDNN is five times faster on 64 channels than on three. So a strip of eight pixels and its
surroundings in the row become 64 channels, and a 7×1 convolution gives all eight results. In NHWC,
those already lie as the plain convolution's would.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn

from dmit_core.kernels import reflect

STRIP, DEPTH = 8, 64
STRIPS_A_PROGRAM = 32


@triton.jit(do_not_specialize=["height", "width"])
def _gather(
    picture: tl.tensor,  # (N, H, W, 3)
    mean: tl.tensor,  # (N, 3)
    strips: tl.tensor,  # (N, H + 2 BORDER, W / STRIP, DEPTH)
    height: tl.tensor,
    width: tl.tensor,
    BORDER: tl.constexpr,
    STRIP: tl.constexpr,
    DEPTH: tl.constexpr,
    COUNT: tl.constexpr,
) -> None:
    number, across = tl.program_id(1).to(tl.int64), tl.cdiv(width, STRIP)
    total = (height + 2 * BORDER) * across
    strip = tl.program_id(0) * COUNT + tl.arange(0, COUNT)[:, None]
    depth = tl.arange(0, DEPTH)[None, :]
    row, column = strip // across - BORDER, strip % across * STRIP + depth // 3 - BORDER
    used = (strip < total) & (depth < 3 * (STRIP + 2 * BORDER)) & (column < width + BORDER)
    pixel = reflect(row, height) * width + reflect(column, width)
    values = tl.load(picture + number * height * width * 3 + pixel * 3 + depth % 3, used)
    values = tl.where(used, values - tl.load(mean + number * 3 + depth % 3), 0.0)
    places = strips + number * total * DEPTH + strip * DEPTH + depth
    tl.store(places, values.to(strips.dtype.element_ty), strip < total)


class StripConv(nn.Module):
    """It reflects, and takes each picture's mean out first.

    The norm after it removes that mean anyway, and FP16 would lose a dim picture's detail.
    """

    def __init__(self, conv: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        self.border = conv.kernel_size[0] // 2
        rows = conv.weight.permute(0, 2, 3, 1).flatten(2)
        placed = [F.pad(rows, (3 * x, DEPTH - 3 * x - rows.shape[2])) for x in range(STRIP)]
        self.weight = nn.Buffer(torch.cat(placed)[:, :, None].permute(0, 3, 1, 2).to(dtype))

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        rows, across = height + 2 * self.border, triton.cdiv(width, STRIP)
        strips = self.weight.new_empty(batch, rows, across, DEPTH)
        picture, mean = x.permute(0, 2, 3, 1).contiguous(), x.mean((2, 3)).contiguous()
        _gather[triton.cdiv(rows * across, STRIPS_A_PROGRAM), batch](
            picture, mean, strips, height, width, self.border, STRIP, DEPTH, STRIPS_A_PROGRAM
        )
        y = F.conv2d(strips.permute(0, 3, 1, 2), self.weight).permute(0, 2, 3, 1)
        return y.reshape(batch, height, across * STRIP, -1)[:, :, :width].permute(0, 3, 1, 2)
