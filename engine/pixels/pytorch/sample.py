"""Takes small views of one plane of many pictures, and resamples maps."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from engine.pixels.geometry import Size, Window, covered, mip_level, shift
from engine.pixels.pytorch.transfer import Transfer
from engine.support.arrays import Array


class PlaneStack(NamedTuple):
    """One plane of every picture. A smaller one lies in the top left corner of its row."""

    # (N, H, W, C). Deep values are held as int16, since few of PyTorch's kernels take uint16.
    values: Tensor
    sizes: list[Size]
    matrices: list[Array]  # from each picture's coordinates to its plane's
    transfer: Transfer


class Windows:
    """A window in each of some rows, at one size: a smaller window repeats its last pixels."""

    def __init__(self, stack: PlaneStack, rows: Sequence[int], windows: Sequence[Window]) -> None:
        self._values = stack.values
        ends = np.array(windows)
        self.size = width, height = (ends[:, 2:] - ends[:, :2]).max(0).tolist()
        x = np.minimum(ends[:, :1] + np.arange(width), ends[:, 2:3] - 1)
        y = np.minimum(ends[:, 1:2] + np.arange(height), ends[:, 3:] - 1)
        table = stack.transfer.upload(np.column_stack([rows, x, y]))
        row, self._x, self._y = table.split([1, width, height], dim=1)
        self._index = row[:, :, None], self._y[:, :, None], self._x[:, None]

    def positions(self) -> tuple[Tensor, Tensor]:
        """The x of each column and the y of each row, from each window's own corner."""
        return (self._x - self._x[:, :1]).float(), (self._y - self._y[:, :1]).float()

    def read(self) -> Tensor:
        return to_maps(self._values[self._index])

    def write(self, maps: Tensor) -> None:
        """`maps` holds whole numbers, and the same one wherever a pixel is repeated."""
        values = maps.permute(0, 2, 3, 1)
        values = values.int() if self._values.dtype == torch.int16 else values
        self._values[self._index] = values.to(self._values.dtype)


def to_maps(channels_last: Tensor) -> Tensor:
    if channels_last.dtype == torch.int16:
        channels_last = channels_last.int() & 0xFFFF
    return channels_last.permute(0, 3, 1, 2).float()


def to_images(maps: Tensor, dtype: torch.dtype) -> Tensor:
    images = (maps.round() if dtype == torch.uint8 else maps).permute(0, 2, 3, 1)
    return images.to(dtype, memory_format=torch.contiguous_format)


def affine_grid(matrices: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """(N, H, W, 2): where each (N, 2, 3) matrix maps the columns `x` and the rows `y`."""
    across, down, offset = matrices[:, None].unbind(3)
    return (x[..., None] * across + offset)[:, None] + (y[..., None] * down)[:, :, None]


def normalising(size: Size) -> Array:
    """The map from pixels to the coordinates of `grid_sample`."""
    width, height = size
    return np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1]])


def sample(maps: Tensor, grid: Tensor, mode: str = "bilinear", border: str = "border") -> Tensor:
    return F.grid_sample(maps, grid, mode, border, align_corners=False)


def crop(stack: PlaneStack, rows: Sequence[int], matrices: Sequence[Array], size: Size) -> Tensor:
    pairs = zip(rows, matrices, strict=True)
    levels = [mip_level(stack.matrices[row] @ matrix, stack.sizes[row]) for row, matrix in pairs]
    windows = [covered(level.matrix, size, level.size) for level in levels]
    blocks, by_factor = [], defaultdict(list)
    for index, (level, window) in enumerate(zip(levels, windows, strict=True)):
        blocks.append(Window(*(level.factor * end for end in window)))
        by_factor[level.factor].append(index)
    x, y = (torch.arange(side, device=stack.values.device)[None].float() for side in size)
    crops, order = [], list[int]()
    for factor, indices in by_factor.items():
        for part in stack.transfer.in_parts(indices, [blocks[index].size for index in indices]):
            maps = Windows(stack, [rows[i] for i in part], [blocks[i] for i in part]).read()
            maps = F.avg_pool2d(maps, factor) if factor > 1 else maps
            to_grid = normalising((maps.shape[3], maps.shape[2]))
            # Each matrix, and then the window's last pixel, past which its edge is repeated.
            table = [
                np.column_stack([to_grid @ shift(-left, -top) @ levels[i].matrix, to_grid @ last])
                for i in part
                for left, top, right, bottom in [windows[i]]
                for last in [(right - left - 1, bottom - top - 1, 1)]
            ]
            given = stack.transfer.upload(np.array(table, np.float32))
            grid = affine_grid(given[..., :3], x, y).minimum(given[:, None, None, :, 3])
            crops.append(sample(maps, grid))
            order += part
    if len(crops) == 1:
        return crops[0]
    return torch.cat(crops)[stack.transfer.upload(np.argsort(order))]


def resize(maps: Tensor, size: Size) -> Tensor:
    height, width = maps.shape[2:]
    if size == (width, height):
        return maps
    if size[0] * size[1] > width * height:
        return F.interpolate(maps, size[::-1], mode="bilinear")
    if width % size[0] == height % size[1] == 0:
        return F.avg_pool2d(maps, (height // size[1], width // size[0]))
    return _area(_area(maps, 2, size[1]), 3, size[0])


def _area(maps: Tensor, axis: int, length: int) -> Tensor:
    """Each new pixel is the mean of what it covers. PyTorch's own takes only whole pixels."""
    old = maps.shape[axis]
    edges = torch.arange(length + 1, dtype=torch.float32, device=maps.device) * (old / length)
    low, high, total = edges[:-1], edges[1:], maps.new_zeros(())
    for tap in range(math.ceil(old / length) + 1):
        index = low.floor() + tap
        share = (high.minimum(index + 1) - low.maximum(index)).clamp(min=0) / (high - low)
        taken = maps.index_select(axis, index.clamp(max=old - 1).long())
        total = total.addcmul(taken, share if axis == 3 else share[:, None])
    return total


def warp(maps: Tensor, flow: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` and `y` number the columns and the rows. Where the flow is 0, a pixel is exact."""
    height, width = maps.shape[2:]
    across = ((x[:, None] + 0.5) * (2 / width) - 1).add(flow[:, 0], alpha=2 / width)
    down = ((y[..., None] + 0.5) * (2 / height) - 1).add(flow[:, 1], alpha=2 / height)
    return torch.where(flow.any(1, True), sample(maps, torch.stack([across, down], 3)), maps)


def blur(maps: Tensor, taps: Tensor) -> Tensor:
    """`taps` is an odd filter for each row, which acts along both axes."""
    count, channels, height, width = maps.shape
    kernels = taps[:, None].expand(count, channels, -1).reshape(count * channels, 1, 1, -1)
    flat = F.pad(maps.reshape(1, -1, height, width), [taps.shape[1] // 2] * 4, "replicate")
    for kernel in (kernels, kernels.transpose(2, 3)):
        flat = F.conv2d(flat, kernel, groups=len(kernels))
    return flat.reshape(maps.shape)


def transform(maps: Tensor, matrix: Tensor) -> Tensor:
    """Mixes the channels. A column beyond them is an offset. A matrix product might be TF32."""
    columns = matrix.T[:, None, :, None, None]
    channels = maps.split(1, dim=1)
    total = columns[-1] if len(columns) > len(channels) else maps.new_zeros(())
    for channel, column in zip(channels, columns, strict=False):
        total = total.addcmul(channel, column)
    return total
