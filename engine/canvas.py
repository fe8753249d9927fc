"""A picture that is read and edited where it lies, in the planes and colours that it came in.

Coordinates are those of the picture as it is shown: upright, with square pixels. Only the small
views that the networks see are ever converted to RGB, so a large frame costs no more than its face.
"""

from itertools import groupby, islice
from typing import NamedTuple

import cv2
import numpy as np

from engine.support.arrays import Array, Picture, copy_picture, level

# Training sampled its crops bilinearly at about this many pixels a step; more would alias.
MAX_STEP = 1.5
STRIP_ROWS = 256  # bounds the memory that a very large edit takes
ROUGH_SAMPLES = 96  # along the short side
FAINT_LEVELS, FAINT_PIXELS = 0.4, 0.02  # paint or a move that would be rounded away

Size = tuple[int, int]  # width, height
Window = tuple[slice, slice]  # rows, columns


class Plane(NamedTuple):
    pixels: Array  # (height, width) or (height, width, channels)
    matrix: Array  # 3×3, from the picture's coordinates to this plane's


class Colours(NamedTuple):
    """Affine maps between the planes' values and RGB in 0..255."""

    to_rgb: Array
    from_rgb: Array
    peak: int  # the largest value that a plane can hold


class Overlay(NamedTuple):
    """An edit at a network's size. It makes a picture `moved · (1 − cover) + paint`."""

    paint: Array  # (height, width, 3) RGB
    cover: Array | None  # (height, width)
    flow: Array | None  # (height, width, 2): where each pixel of `moved` comes from


class Canvas:
    def __init__(self, planes: list[Plane], size: Size, colours: Colours) -> None:
        self.planes, self.size, self.colours = planes, size, colours
        self.is_plain_rgb = planes[0].pixels.ndim == 3 and colours.peak == 255

    @property
    def shape(self) -> tuple[int, int]:
        return self.size[1], self.size[0]

    def result(self) -> Picture:
        """The picture, in the form that it was given in."""
        return self.planes[0].pixels

    def view(self, matrix: Array, size: Size) -> Array:
        """What `matrix` maps a picture of `size` onto, as the graphs take it."""
        return self._to_rgb([_sample(p.pixels, p.matrix @ matrix, size) for p in self.planes])

    def resized(self, size: Size, *, rough: bool = False) -> Array:
        """The whole picture, as the graphs take it. A rough one reads only some of the pixels."""
        return self._to_rgb([_resize(plane, size, rough) for plane in self.planes])

    def lay(self, overlay: Overlay, matrix: Array, *, whole: bool = False) -> None:
        """Edit what `matrix` maps the overlay onto: a part of the picture, or the `whole` of it."""
        paint, cover, flow = overlay
        border = cv2.BORDER_REPLICATE if whole else cv2.BORDER_CONSTANT
        grids = [list(alike) for _, alike in groupby(self.planes, lambda plane: plane.pixels.shape)]
        if flow is not None and (box := _extent(flow, FAINT_PIXELS)):
            for planes in grids:
                _move(planes, _Resampler(planes[0], matrix, box, border), flow)
        rgba = paint if cover is None else cv2.merge([paint, 255 * cover])
        if box := _extent(rgba, FAINT_LEVELS):
            linear = self.colours.from_rgb / [1, 1, 1, 255]
            values = iter(cv2.split(cv2.transform(rgba, linear[:, : rgba.shape[2]])))
            for planes in grids:
                paints = [next(values) for plane in planes for _ in range(plane.pixels[0, 0].size)]
                resampler = _Resampler(planes[0], matrix, box, border)
                _paint(planes, resampler, paints, cover, self.colours.peak)

    def _to_rgb(self, planes: list[Array]) -> Array:
        if self.is_plain_rgb:
            return planes[0]
        values = cv2.merge(planes)
        if self.colours.peak == 255:
            return cv2.transform(values, self.colours.to_rgb)
        return cv2.transform(values.astype(np.float32), self.colours.to_rgb).clip(0, 255)


def array_canvas(image: object) -> Canvas:
    """Over a copy of an RGB array."""
    picture = copy_picture(image)
    unit, height, width = level(picture), *picture.shape[:2]
    colours = Colours(np.eye(3, 4) / unit, np.eye(3, 4) * unit, 255 * unit)
    return Canvas([Plane(picture, np.eye(3))], (width, height), colours)


def stretch(source: Size, target: Size) -> Array:
    """The map from the pixels of a picture to those of the same picture at another size."""
    x, y = target[0] / source[0], target[1] / source[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def covered(matrix: Array, box: tuple[int, ...], shape: tuple[int, ...]) -> Window:
    """The part of a picture of `shape` that `matrix` maps a box (x, y, width, height) onto."""
    x, y, width, height = box
    corners = matrix[:2] @ [[x, x + width] * 2, [y, y, y + height, y + height], [1] * 4]
    columns, rows = (
        slice(min(max(int(min(ends)), 0), limit), min(max(int(max(ends)) + 2, 0), limit))
        for ends, limit in zip(corners.tolist(), shape[1::-1], strict=True)
    )
    return rows, columns


def warp(pixels: Array, flow: Array) -> Array:
    """Each pixel taken from its (x, y) offset in `flow`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(pixels, flow, None, flags, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def _sample(pixels: Array, matrix: Array, size: Size) -> Array:
    # OpenCV averages whole blocks much faster than it filters.
    across, down = np.ceil(np.hypot(matrix[:2, 0], matrix[:2, 1]) / MAX_STEP).tolist()
    if max(across, down) > 1:
        rows, columns = covered(matrix, (-2, -2, size[0] + 4, size[1] + 4), pixels.shape)
        part = pixels[rows, columns]
        if part.shape[0] >= down and part.shape[1] >= across:
            pixels = cv2.resize(part, None, None, 1 / across, 1 / down, cv2.INTER_AREA)
            matrix = matrix.copy()
            matrix[:2, 2] -= columns.start + (across - 1) / 2, rows.start + (down - 1) / 2
            matrix[:2] /= [[across], [down]]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, matrix[:2], size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _resize(plane: Plane, size: Size, rough: bool) -> Array:
    pixels, ((a, b), (c, d)) = plane.pixels, plane.matrix[:2, :2].tolist()
    if rough:
        stride = max(1, min(pixels.shape[:2]) // ROUGH_SAMPLES)
        pixels = pixels[::stride, ::stride]
    stored = size if a else size[::-1]
    if stored != pixels.shape[1::-1]:
        shrinks = stored[0] * stored[1] < pixels.shape[0] * pixels.shape[1]
        method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels, stored, interpolation=method)
    pixels = pixels[:: 1 if c + d > 0 else -1, :: 1 if a + b > 0 else -1]
    return pixels if a else pixels.swapaxes(0, 1)


def _extent(layer: Array, faint: float) -> tuple[int, ...] | None:
    """The box around all that is not faint, with room for the interpolation."""
    channels = layer.shape[2]
    idle = cv2.inRange(layer, np.full(channels, -faint), np.full(channels, faint))
    x, y, width, height = cv2.boundingRect(cv2.bitwise_not(idle))
    return (x - 2, y - 2, width + 3, height + 3) if width else None


class _Resampler:
    """Carries a box of an overlay's layers onto a plane, a strip at a time."""

    def __init__(self, plane: Plane, matrix: Array, box: tuple[int, ...], border: int) -> None:
        self.matrix, self._border = (plane.matrix @ matrix)[:2], border
        self._step = float(np.hypot(*self.matrix[:, :2].T).min())
        rows, columns = covered(self.matrix, box, plane.pixels.shape)
        tops = range(rows.start, rows.stop, STRIP_ROWS) if columns.start < columns.stop else ()
        self.strips = [(slice(top, min(top + STRIP_ROWS, rows.stop)), columns) for top in tops]

    def softened(self, layer: Array) -> Array:
        """Fine paint on a small face would alias, and sparkle in a video."""
        return cv2.GaussianBlur(layer, (0, 0), 0.35 / self._step) if self._step < 0.95 else layer

    def onto(self, strip: Window, layer: Array, *, smooth: bool = False) -> Array:
        """Turned at a low resolution and then enlarged, which is several times cheaper."""
        method = cv2.INTER_LINEAR if smooth else cv2.INTER_CUBIC
        factor = max(1, int(self._step * (2 if smooth else 0.8)))
        margin = 2 * factor if factor > 1 else 0
        rows, columns = strip
        # The coarse grid is fixed to the plane. If it followed the strip, edits would shimmer.
        left, top = (side.start // factor * factor - margin for side in (columns, rows))
        corner = np.array([left, top]) + (factor - 1) / 2
        matrix = np.column_stack([self.matrix[:, :2], self.matrix[:, 2] - corner]) / factor
        size = -((left - columns.stop - margin) // factor), -((top - rows.stop - margin) // factor)
        turned = cv2.warpAffine(layer, matrix, size, None, method, self._border)
        if factor == 1:
            return turned
        enlarged = cv2.resize(turned, None, None, factor, factor, method)
        return enlarged[
            rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
        ]


def _move(planes: list[Plane], resampler: _Resampler, flow: Array) -> None:
    flow, moved = cv2.transform(flow, resampler.matrix[:, :2]), []
    for strip in resampler.strips:
        offsets = resampler.onto(strip, flow, smooth=True)
        offsets.view(np.complex64)[...] += complex(strip[1].start, strip[0].start)
        moved += [(pixels[strip], warp(pixels, offsets)) for pixels, _ in planes]
    for target, values in moved:  # only now, since a strip reads from its neighbours
        target[...] = values


def _paint(
    planes: list[Plane], resampler: _Resampler, paints: list[Array], cover: Array | None, peak: int
) -> None:
    paints = [resampler.softened(paint) for paint in paints]
    cover = None if cover is None else resampler.softened(cover)
    for strip in resampler.strips:
        # One channel at a time, for which OpenCV's cubic has a much faster path.
        channels = (resampler.onto(strip, paint) for paint in paints)
        kept = None if cover is None else 1 - resampler.onto(strip, cover)
        for pixels, _ in planes:
            values, depth = pixels[strip].astype(np.float32), pixels[0, 0].size
            if kept is not None:
                values *= cv2.merge([kept] * depth)
            values += cv2.merge(list(islice(channels, depth)))
            pixels[strip] = np.rint(values, out=values).clip(0, peak, out=values)
