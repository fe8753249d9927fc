"""`Pixels` on NumPy arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import cv2
import numpy as np

from engine.pixels.geometry import Size
from engine.pixels.opencv.batch import HostBatch
from engine.pixels.picture import Picture
from engine.support.arrays import Array
from engine.support.threads import Workers

_SQUARE = np.ones((3, 3), np.uint8)


class OpenCvPixels:
    name = "opencv"
    batch_pixels = 32_000_000

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def load(self, pictures: Sequence[Picture], workers: Workers) -> HostBatch:
        return HostBatch(pictures, workers)

    def upload(self, array: Array) -> Array:
        return array

    def download(self, tensor: Array) -> Callable[[], Array]:
        return lambda: tensor

    def mark(self) -> Callable[[], object]:
        return lambda: None

    def concatenate(self, tensors: Sequence[Array]) -> Array:
        return np.concatenate(tensors)

    def to_maps(self, channels_last: Array) -> Array:
        return channels_last.transpose(0, 3, 1, 2).astype(np.float32, order="C")

    def to_images(self, maps: Array, like: Array) -> Array:
        rounded = np.rint(maps) if like.dtype == np.uint8 else maps
        return rounded.transpose(0, 2, 3, 1).astype(like.dtype, order="C")

    def is_known_zero(self, tensor: Array) -> bool:
        return not tensor.any()

    def resize(self, maps: Array, size: Size) -> Array:
        method = cv2.INTER_AREA if size[0] < maps.shape[3] else cv2.INTER_LINEAR
        return _each(maps, lambda values, out: cv2.resize(values, size, out, 0, 0, method), size)

    def warp(self, maps: Array, flow: Array) -> Array:
        warped, (height, width) = np.empty_like(maps), maps.shape[2:]
        x = flow[:, 0] + np.arange(width, dtype=np.float32)
        y = flow[:, 1] + np.arange(height, dtype=np.float32)[:, None]
        for row, channel in np.ndindex(maps.shape[:2]):
            source, out = maps[row, channel], warped[row, channel]
            cv2.remap(source, x[row], y[row], cv2.INTER_LINEAR, out, cv2.BORDER_REPLICATE)
        return warped

    def blur(self, maps: Array, weights: Sequence[float]) -> Array:
        taps, border = np.array(weights, np.float32), cv2.BORDER_REPLICATE
        return _each(
            maps, lambda v, out: cv2.sepFilter2D(v, -1, taps, taps, out, borderType=border)
        )

    def dilate(self, maps: Array) -> Array:
        return _each(maps, lambda values, out: cv2.dilate(values, _SQUARE, out))

    def scan(self, values: Array, rates: Array) -> Array:
        results, kept = np.empty_like(values), 1 - rates
        results[0] = values[0]
        for row in range(1, len(values)):
            result = np.subtract(results[row - 1], values[row], out=results[row])
            result *= kept[row]
            result += values[row]
        return results


def _each(maps: Array, work: Callable[[Array, Array], object], size: Size | None = None) -> Array:
    """`work` is given each channel of each row, and the place for its result."""
    results = np.empty((*maps.shape[:2], *(size[::-1] if size else maps.shape[2:])), np.float32)
    for index in np.ndindex(maps.shape[:2]):
        work(maps[index], results[index])
    return results
