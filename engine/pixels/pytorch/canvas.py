"""`Batch` and `Pixels` for tracing. Every picture gets the same steps, so any number may come."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from engine.pixels.colours import RGB_8
from engine.pixels.geometry import Size, mip_level, sharpening, step_of
from engine.pixels.picture import Picture
from engine.pixels.protocol import Overlay
from engine.pixels.pytorch.device import TorchPixels
from engine.pixels.pytorch.sample import normalising, sample, to_maps
from engine.support.arrays import MAX_SIDE, Array


class TracedPixels(TorchPixels):
    """Its images are floats, since TensorRT allows uint8 only at a graph's ends."""

    def __init__(self) -> None:
        super().__init__("cpu")

    def to_images(self, maps: Tensor, like: object = None) -> Tensor:
        return maps.round().permute(0, 2, 3, 1)

    def warp(self, maps: Tensor, flow: Tensor) -> Tensor:
        x, y = (_centres(side) for side in maps.shape[:1:-1])
        across = x + flow[:, 0] * (2 / _number(maps.shape[3]))
        down = y[:, None] + flow[:, 1] * (2 / _number(maps.shape[2]))
        return sample(maps, torch.stack([across, down], 3))

    def blur(self, maps: Tensor, weights: Sequence[Any]) -> Tensor:
        padded = F.pad(maps, [len(weights) // 2] * 4, "replicate")
        for axis in (2, 3):
            shifted = (padded.narrow(axis, n, maps.shape[axis]) for n in range(len(weights)))
            padded = sum(part * weight for part, weight in zip(shifted, weights, strict=True))  # type: ignore[assignment]
        return padded


class Canvas:
    """One row stands for all of the pictures. Whole ones are shrunk to `max_size`, at run time."""

    def __init__(self, pixels: TracedPixels, images: Tensor, max_size: int) -> None:
        self._pixels, self._maps, self._max_size = pixels, to_maps(images.float()), max_size
        self.pictures = [Picture([], (MAX_SIDE, MAX_SIDE), RGB_8, list)]

    @property
    def frame(self) -> Tensor:
        return self._maps.permute(0, 2, 3, 1).to(torch.uint8)

    def crop(self, _: object, matrices: Sequence[Array], size: Size) -> Tensor:
        level = mip_level(matrices[0], self._size)
        maps = F.avg_pool2d(self._maps, level.factor) if level.factor > 1 else self._maps
        places = _places(normalising(level.size) @ level.matrix, size)
        return self._pixels.to_images(_resampled(maps, places, "bilinear", "border"))

    def resize(self, *_: object) -> Tensor:
        width, height = self._size
        scale = torch.sym_min(1.0, self._max_size / (width * height) ** 0.5)
        across, down = (
            _areas(side, torch.sym_max(1, torch.sym_int(side * scale + 0.5))) for side in self._size
        )
        return self._pixels.to_images(down @ self._maps @ across.T)

    def composite(
        self, _: object, matrices: Sequence[Array], overlay: Overlay, *, whole: bool
    ) -> None:
        paint, cover, flow = overlay
        size, maps = (paint.shape[3], paint.shape[2]), self._maps
        if whole:
            places, border = [_centres(side) for side in self._size], "border"
            step = _number(self._size[0]) / _number(size[0])
        else:
            places = _places(normalising(size) @ np.linalg.inv(matrices[0]), self._size)
            step, border = torch.tensor(step_of(matrices[0])), "zeros"
        if flow is not None:
            maps = self._pixels.warp(maps, step * _resampled(flow, places, "bilinear", border))
        edge = sharpening(step)

        def enlarged(values: Tensor) -> Tensor:
            sharpened = self._pixels.blur(values, [-edge, 1 + 2 * edge, -edge])
            return _resampled(sharpened, places, "bicubic", border)

        # Each by itself: joined in one tensor, they make TensorRT-RTX fail or take minutes.
        kept = maps if cover is None else maps * (1 - enlarged(cover))
        self._maps = (kept + enlarged(paint)).round().clamp(0, 255)

    @property
    def _size(self) -> Size:
        return self._maps.shape[3], self._maps.shape[2]


def _places(matrix: Array, size: Size) -> list[Tensor]:
    """Where a matrix with no rotation maps the columns, and the rows."""
    return [
        torch.tensor(matrix[axis, axis] * np.arange(side) + matrix[axis, 2], dtype=torch.float32)
        for axis, side in enumerate(size)
    ]


def _resampled(maps: Tensor, places: list[Tensor], mode: str, border: str) -> Tensor:
    """As two matrix products. TensorRT would unroll a fixed grid into gigabytes of constants."""

    def weights(length: int, at: Tensor) -> Tensor:
        identity = (torch.arange(length)[:, None] == torch.arange(length)).float()
        grid = torch.stack([at, 0 * at], dim=1)[None, None]
        return sample(identity[None, :, None], grid, mode, border)[0, :, 0]

    return weights(maps.shape[2], places[1]).T @ maps @ weights(maps.shape[3], places[0])


def _number(length: int) -> Tensor:
    """A length that is known only at run time, as a float."""
    return torch.full((1,), length, dtype=torch.int64).float()


def _centres(length: int) -> Tensor:
    """Of pixels, in the coordinates of `grid_sample`."""
    return (2 * torch.arange(length).float() + 1) / _number(length) - 1


def _areas(old: int, new: Any) -> Tensor:
    """(new, old): the share of each new pixel that each old one covers."""
    step, starts = _number(old) / _number(new), torch.arange(old).float()
    low = torch.arange(new).float()[:, None] * step
    return ((low + step).minimum(starts + 1) - low.maximum(starts)).clamp(min=0) / step
