"""Sizes, 3×3 affine maps between pixel grids, and the sampling rules that every device follows."""

import math
from typing import Any, NamedTuple

import numpy as np

from engine.support.arrays import Array

# Training sampled its crops bilinearly at 1.4 pixels a step. Much more would alias.
MAX_STEP = 1.7
MAX_SOFTENING, SHARPENING = 4.0, 0.06

Size = tuple[int, int]  # width, height


class Window(NamedTuple):
    left: int
    top: int
    right: int  # one past the last
    bottom: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    def holds(self, other: "Window") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom


def scaled(size: Size, scale: float) -> Size:
    return max(1, round(scale * size[0])), max(1, round(scale * size[1]))


def stretch(source: Size, target: Size) -> Array:
    """The map from the pixels of a picture to those of the same picture at another size."""
    x, y = target[0] / source[0], target[1] / source[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def shift(x: float, y: float) -> Array:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def covered(matrix: Array, size: Size, bounds: Size, margin: float = 2) -> Window:
    """Where `matrix` maps a grid of `size` and its margin. It holds a pixel of `bounds` or more."""
    ends = []
    for (a, b, offset), limit in zip(matrix[:2].tolist(), bounds, strict=True):
        middle = offset + a * (size[0] - 1) / 2 + b * (size[1] - 1) / 2
        reach = abs(a) * (size[0] / 2 + margin) + abs(b) * (size[1] / 2 + margin)
        low = min(max(math.floor(middle - reach), 0), limit - 1)
        ends.append((low, min(max(math.ceil(middle + reach) + 1, low + 1), limit)))
    (left, right), (top, bottom) = ends
    return Window(left, top, right, bottom)


def step_of(matrix: Array) -> float:
    """How far `matrix` spreads two neighbouring pixels."""
    (a, b), (c, d) = matrix[:2, :2].tolist()
    return math.sqrt(abs(a * d - b * c))


class MipLevel(NamedTuple):
    """A plane averaged over square blocks, so that bilinear samples of it do not alias.

    The blocks are fixed to the plane. If they followed the crop, a moving crop would shimmer.
    """

    factor: int
    size: Size
    matrix: Array  # from the crop's pixels to the blocks


def mip_level(matrix: Array, bounds: Size) -> MipLevel:
    factor, step = 1, step_of(matrix)
    while step > MAX_STEP * factor and 2 * factor <= min(bounds):
        factor *= 2
    if factor > 1:
        matrix = stretch((factor, factor), (1, 1)) @ matrix
    return MipLevel(factor, (bounds[0] // factor, bounds[1] // factor), matrix)


def sharpening(step: Any) -> Any:
    """The outer taps, negated, for an enlargement by `step`: a NumPy number or a tensor."""
    return SHARPENING * (step - 2).clip(0, 1)


def prefilter(matrix: Array) -> Array:
    """The taps that an overlay is filtered with, along both axes, before `matrix` resamples it."""
    step = step_of(matrix)
    if step >= 0.95:  # a much enlarged overlay would look soft beside the picture's own pixels
        edge = sharpening(np.float64(step))
        return np.array([-edge, 1 + 2 * edge, -edge] if edge else [1], np.float32)
    deviation = min(0.35 / step, MAX_SOFTENING)  # a shrunk one would alias, and sparkle in a video
    reach = math.ceil(3 * deviation)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1, dtype=np.float32) / deviation) ** 2)
    return taps / taps.sum()
