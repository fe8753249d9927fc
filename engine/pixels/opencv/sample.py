"""Takes small views of one picture."""

import cv2
import numpy as np

from engine.pixels.colours import RGB_8
from engine.pixels.geometry import MipLevel, Size, Window, covered, mip_level, shift, stretch
from engine.pixels.picture import Picture, Plane
from engine.support.arrays import Array

SPARE_SHARE = 0.06  # of a view's side is reduced around it too, so that a near view can reuse that
SPARSE_FACTOR = 8  # from here, 16 samples a block are enough
THUMBNAIL_SAMPLES = 4  # along each side of a thumbnail's pixel

_INVERSE = cv2.WARP_INVERSE_MAP


class Sampler:
    """The picture keeps the mip levels, until it is edited."""

    def __init__(self, picture: Picture) -> None:
        self.size, self._planes, self._colours = picture.size, picture.planes, picture.colours
        self._reduced = picture.mip_levels

    def crop(self, matrix: Array, size: Size) -> Array:
        """What `matrix` maps a grid of `size` onto, as the graphs take it."""
        return self._to_rgb([self._sample(n, matrix, size) for n in range(len(self._planes))])

    def grey_crop(self, matrix: Array, size: Size) -> Array:
        """Luma or green alone, in 8 bits."""
        values = self._sample(0, matrix, size)
        values = cv2.extractChannel(values, 1) if values.ndim == 3 else values
        if self._colours.is_deep:
            return cv2.convertScaleAbs(values, alpha=255 / self._colours.peak)
        return values

    def resize(self, size: Size) -> Array:
        return self._to_rgb([_resize(plane, size) for plane in self._planes])

    def thumbnail(self, side: int) -> Array:
        """The whole picture as a square. It reads few pixels, however large the picture is."""
        fine = (THUMBNAIL_SAMPLES * side,) * 2
        matrix, flags = stretch(fine, self.size), cv2.INTER_NEAREST | _INVERSE
        samples = (_warp(p.pixels, p.matrix @ matrix, fine, flags) for p in self._planes)
        return self._to_rgb([_reduce(values, THUMBNAIL_SAMPLES) for values in samples])

    def _sample(self, index: int, matrix: Array, size: Size) -> Array:
        plane = self._planes[index]
        level, pixels = mip_level(plane.matrix @ matrix, plane.size), plane.pixels
        matrix = level.matrix
        if level.factor > 1:
            window, pixels = self._reduce_around(index, level, size)
            matrix = shift(-window.left, -window.top) @ matrix
        return _warp(pixels, matrix, size, cv2.INTER_LINEAR | _INVERSE)

    def _reduce_around(self, index: int, level: MipLevel, size: Size) -> tuple[Window, Array]:
        made = self._reduced.setdefault((index, level.factor), [])
        needed = covered(level.matrix, size, level.size)
        for window, pixels in made:
            if window.holds(needed):
                return window, pixels
        window = covered(level.matrix, size, level.size, 2 + SPARE_SHARE * max(size))
        part = self._planes[index].pixels[Window(*(level.factor * end for end in window)).slices]
        made.append(entry := (window, _reduce(part, level.factor)))
        return entry

    def _to_rgb(self, planes: list[Array]) -> Array:
        if self._colours is RGB_8:
            return planes[0]
        values = cv2.merge(planes)
        if self._colours.is_deep:
            return cv2.transform(values.astype(np.float32), self._colours.to_rgb).clip(0, 255)
        return cv2.transform(values, self._colours.to_rgb)


def _warp(pixels: Array, matrix: Array, size: Size, flags: int) -> Array:
    return cv2.warpAffine(pixels, matrix[:2], size, None, flags, cv2.BORDER_REPLICATE)


def _reduce(pixels: Array, factor: int) -> Array:
    """By halves, which OpenCV averages several times faster than larger blocks."""
    if factor >= SPARSE_FACTOR:  # this reads the middle quarter of each 4×4 block
        pixels, factor = cv2.resize(pixels, None, None, 0.25, 0.25, cv2.INTER_LINEAR), factor // 4
    for _ in range(factor.bit_length() - 1):
        pixels = cv2.resize(pixels, None, None, 0.5, 0.5, cv2.INTER_AREA)
    return pixels


def _resize(plane: Plane, size: Size) -> Array:
    pixels, ((a, b), (c, d)) = plane.pixels, plane.matrix[:2, :2].tolist()
    stored = size if a else size[::-1]
    if stored != plane.size:
        shrinks = stored[0] * stored[1] < pixels.shape[0] * pixels.shape[1]
        method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels, stored, interpolation=method)
    pixels = pixels[:: 1 if c + d > 0 else -1, :: 1 if a + b > 0 else -1]
    return pixels if a else pixels.swapaxes(0, 1)
