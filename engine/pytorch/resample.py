"""The OpenCV calls of the host's pipeline, on float NCHW tensors. None waits for the GPU."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.canvas import Size, Window
from engine.support.arrays import Array


def positions(window: Window, like: Tensor) -> tuple[Tensor, Tensor]:
    """The x of each column, and the y of each row, ready to broadcast."""
    y, x = (torch.arange(s.start, s.stop, dtype=torch.float32, device=like.device) for s in window)
    return x, y[:, None]


def whole(planes: Tensor) -> Window:
    return slice(0, planes.shape[2]), slice(0, planes.shape[3])


def sample(planes: Tensor, x: Tensor, y: Tensor, mode: str, border: str) -> Tensor:
    batch, _, height, width = planes.shape
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    return F.grid_sample(planes, grid.expand(batch, -1, -1, -1), mode, border, align_corners=False)


def affine(planes: Tensor, matrix: Array, window: Window, mode: str, border: str) -> Tensor:
    """`matrix` maps the pixels of `window` to those of `planes`."""
    x, y = positions(window, planes)
    across, down = (a * x + b * y + c for a, b, c in matrix[:2].tolist())
    return sample(planes, across, down, mode, border)


def warp(planes: Tensor, flow: Tensor, window: Window) -> Tensor:
    """The window, each pixel taken from an offset. Where that is zero, the value is exact."""
    x, y = positions(window, planes)
    moved = sample(planes, x + flow[:, 0], y + flow[:, 1], "bilinear", "border")
    return torch.where((flow != 0).any(1, keepdim=True), moved, planes[:, :, *window])


def area(planes: Tensor, size: Size) -> Tensor:
    """Each new pixel is the mean of what it covers. PyTorch's own takes only whole pixels."""
    for axis, length in ((2, size[1]), (3, size[0])):
        if (old := planes.shape[axis]) == length:
            continue
        edges = torch.arange(length + 1, dtype=torch.float32, device=planes.device) * (old / length)
        low, high, total = edges[:-1], edges[1:], planes.new_zeros(())
        for tap in range(math.ceil(old / length) + 1):
            index = low.floor() + tap
            share = (high.minimum(index + 1) - low.maximum(index)).clamp(min=0) / (high - low)
            taken = planes.index_select(axis, index.clamp(max=old - 1).long())
            total = total + taken * (share if axis == 3 else share[:, None])
        planes = total
    return planes


def blur(planes: Tensor, weights: Sequence[float]) -> Tensor:
    """The same odd filter along both axes, reflected at the edges."""
    for axis in (2, 3):
        length, reach = planes.shape[axis], len(weights) // 2
        padded = reflected(planes, axis, reach, reach)
        planes = weights[0] * padded.narrow(axis, 0, length)
        for offset, weight in enumerate(weights[1:], 1):
            planes.add_(padded.narrow(axis, offset, length), alpha=weight)
    return planes


def reflected(values: Tensor, axis: int, before: int, after: int) -> Tensor:
    """As `numpy.pad` reflects: of any type, and further than the values reach."""
    last = values.shape[axis] - 1
    index = torch.arange(-before, last + 1 + after, device=values.device) % max(2 * last, 1)
    return values.index_select(axis, last - (last - index).abs())
