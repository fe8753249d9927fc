"""Composites one overlay onto one picture, in strips that cover only what it changes."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np

from engine.pixels.colours import RGB_8, Colours
from engine.pixels.geometry import Window, prefilter, step_of
from engine.pixels.picture import Picture, Plane
from engine.pixels.protocol import Overlay
from engine.support.arrays import Array

STRIP_ROWS = 256  # bounds the memory that a very large edit takes
FAINT_LEVELS, FAINT_PIXELS = 0.4, 0.02  # paint or a move that would be rounded away
OVERSAMPLING = 2  # of an overlay, from which bilinear enlargement is nearly bicubic
REACH = 2  # of bicubic interpolation, in an overlay's pixels


def composite(picture: Picture, matrix: Array, overlay: Overlay, whole: bool) -> None:
    """The overlay's maps are one row of a batch: (channels, height, width)."""
    paint, cover, flow = overlay
    colours = picture.colours
    groups = [list(alike) for _, alike in groupby(picture.planes, lambda plane: plane.pixels.shape)]
    enlargers = [_Enlarger(planes[0], matrix, whole) for planes in groups]
    if flow is not None and len(outline := _outline(abs(flow).max(0) > FAINT_PIXELS)):
        for planes, enlarger in zip(groups, enlargers, strict=True):
            _warp(planes, enlarger, outline, flow, colours)
    maps = [*paint] if cover is None else [*paint, cover[0]]
    visible = abs(paint).max(0) > FAINT_LEVELS
    if cover is not None:
        visible |= abs(cover[0]) > FAINT_LEVELS / 255
    if len(outline := _outline(visible)):
        if colours is not RGB_8:
            maps = [*cv2.split(cv2.transform(cv2.merge(maps), colours.from_rgb[:, : len(maps)]))]
        channels = iter(maps)
        for planes, enlarger in zip(groups, enlargers, strict=True):
            paints = [next(channels) for plane in planes for _ in range(plane.pixels.shape[2])]
            _paint(planes, enlarger, outline, paints, None if cover is None else cover[0], colours)


def _outline(mask: Array) -> Array:
    """The (x, y) points around each patch of a mask."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return np.concatenate(contours).astype(np.float32) if contours else np.empty(0)


class _Coarse(NamedTuple):
    """Maps around a strip, on a grid with one point for each block of the plane's pixels."""

    maps: list[Array]
    factor: int
    origin: tuple[float, float]  # where its first point lies in the plane
    part: Window  # the strip, once it is enlarged

    def enlarged(self, channels: list[Array]) -> Array:
        values = cv2.merge(channels) if len(channels) > 1 else channels[0]
        if self.factor > 1:
            values = cv2.resize(values, None, None, self.factor, self.factor, cv2.INTER_LINEAR)
        return values[self.part.slices]


class _Enlarger:
    """Carries an overlay's maps onto a plane."""

    def __init__(self, plane: Plane, matrix: Array, whole: bool) -> None:
        self.matrix, self._bounds = (plane.matrix @ matrix)[:2], plane.size
        self._border = cv2.BORDER_REPLICATE if whole else cv2.BORDER_CONSTANT
        self._step, self._taps = step_of(self.matrix), prefilter(self.matrix)

    def strips(self, outline: Array) -> Iterator[Window]:
        x, y = cv2.transform(outline, self.matrix)[:, 0].T
        reach = (REACH + len(self._taps) // 2) * float(abs(self.matrix[:, :2]).max()) + 1
        width, height = self._bounds
        first, last = max(int(y.min() - reach), 0), min(int(y.max() + reach) + 1, height)
        for top in range(first, last, STRIP_ROWS):
            bottom = min(top + STRIP_ROWS, last)
            if len(near := x[(y > top - reach) & (y < bottom + reach)]):
                left = max(int(near.min() - reach), 0)
                right = min(int(near.max() + reach) + 1, width)
                if left < right:
                    yield Window(left, top, right, bottom)

    def filtered(self, values: Array) -> Array:
        if len(self._taps) == 1:
            return values
        return cv2.sepFilter2D(values, -1, self._taps, self._taps, borderType=cv2.BORDER_REPLICATE)

    def coarse(self, strip: Window, maps: Sequence[Array], *, smooth: bool = False) -> _Coarse:
        """Rotating a map and filtering it bicubically is dear, so it is done on a coarser grid."""
        factor = max(1, int(2 * self._step if smooth else self._step / OVERSAMPLING + 0.25))
        margin = factor if factor > 1 else 0
        # That grid is fixed to the plane. If it followed the strip, edits would shimmer.
        left, top = (side // factor * factor - margin for side in strip[:2])
        origin = left + (factor - 1) / 2, top + (factor - 1) / 2
        matrix = self.matrix / factor
        matrix[:, 2] -= origin[0] / factor, origin[1] / factor
        size = (
            -((left - strip.right - margin) // factor),
            -((top - strip.bottom - margin) // factor),
        )
        method = cv2.INTER_LINEAR if smooth else cv2.INTER_CUBIC
        maps = [cv2.warpAffine(values, matrix, size, None, method, self._border) for values in maps]
        part = Window(strip.left - left, strip.top - top, strip.right - left, strip.bottom - top)
        return _Coarse(maps, factor, origin, part)


def _warp(
    planes: list[Plane], enlarger: _Enlarger, outline: Array, flow: Array, colours: Colours
) -> None:
    offsets, warped = [a * flow[0] + b * flow[1] for a, b, _ in enlarger.matrix.tolist()], []
    for strip in enlarger.strips(outline):
        coarse = enlarger.coarse(strip, offsets, smooth=True)
        (x, y), (left, top) = coarse.maps, coarse.origin
        x += left + coarse.factor * np.arange(x.shape[1], dtype=np.float32)
        y += top + coarse.factor * np.arange(y.shape[0], dtype=np.float32)[:, None]
        x, y = coarse.enlarged([x]), coarse.enlarged([y])
        for pixels, _ in planes:
            values = cv2.remap(pixels, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
            warped.append((pixels[strip.slices], values))
    for target, values in warped:  # only now, since a strip reads from its neighbours
        target[...] = values.reshape(target.shape)
        _quantise(target, colours)


def _paint(
    planes: list[Plane],
    enlarger: _Enlarger,
    outline: Array,
    paints: list[Array],
    cover: Array | None,
    colours: Colours,
) -> None:
    # One channel at a time, for which OpenCV's bicubic has a much faster path.
    maps = [enlarger.filtered(values) for values in (paints if cover is None else [*paints, cover])]
    depth, channels = cv2.CV_16U if colours.is_deep else cv2.CV_8U, planes[0].pixels.shape[2]
    for strip in enlarger.strips(outline):
        coarse = enlarger.coarse(strip, maps)
        kept = None if cover is None else coarse.enlarged([1 - coarse.maps[-1]] * channels)
        for index, (pixels, _) in enumerate(planes):
            target = pixels[strip.slices]
            paint = coarse.enlarged(coarse.maps[index * channels : (index + 1) * channels])
            values = target if kept is None else cv2.multiply(target, kept, dtype=cv2.CV_32F)
            cv2.add(values, paint, target, dtype=depth)
            _quantise(target, colours)


def _quantise(values: Array, colours: Colours) -> None:
    """To the levels that a deep format can hold."""
    if colours.is_deep:
        np.minimum(values, colours.peak, out=values)
    if colours.step > 1:
        values += colours.step // 2
        values &= colours.peak
