"""Lays a crop's edit over the picture at the picture's own resolution."""

from functools import cache

import cv2
import numpy as np

from engine.arrays import Array, Arrays, Picture, level, store
from engine.faces.placement import Placement, covered
from engine.layers import warp

FEATHER = 0.08  # of the crop's side
STILL_PIXELS = 0.1  # a smaller flow would only soften the picture
COVER_LEVELS = 40.0  # paint that changes this much hides all of the detail beneath it
STRIP_ROWS = 256  # bounds the memory that a very large face takes


def paste(
    picture: Picture, placement: Placement, crop: Array, layers: Arrays, strength: float
) -> None:
    """Edit `picture` in place.

    The warp moves the picture's own pixels and the paint is added as a change, so skin and hair
    keep detail that the crop is too small to hold.
    """
    size = len(crop)
    weight = strength * _feather(size)
    flow = weight * layers.get("flow", np.zeros((size, size, 2), np.float32))
    flow -= flow.clip(-STILL_PIXELS, STILL_PIXELS)
    base = warp(crop, flow)
    change = weight * layers.get("mask", np.float32(1)) * (layers["colour"] - base)
    cover = _cover(change)

    x, y, width, height = cv2.boundingRect(((cover > 0) | flow.any(axis=2)).astype(np.uint8))
    matrix = placement.matrix(size)
    rows, columns = covered(matrix, (x - 2, y - 2, width + 3, height + 3), picture)
    if not width or not picture[rows, columns].size:
        return
    flow = flow @ matrix[:, :2].T.astype(np.float32)
    # What the picture has beyond the crop is its detail; under thick paint, that fades out.
    paint = (change + cover[..., None] * base) * level(picture)

    edited = np.empty_like(picture[rows, columns])
    for top in range(0, len(edited), STRIP_ROWS):
        strip = edited[top : top + STRIP_ROWS]
        origin = columns.start, rows.start + top
        to_strip = matrix - np.column_stack([np.zeros((2, 2)), origin])
        strip_flow, strip_paint, strip_cover = (
            cv2.warpAffine(layer, to_strip, strip.shape[1::-1], flags=cv2.INTER_CUBIC)
            for layer in (flow, paint, cover)
        )
        store(
            warp(picture, strip_flow, *origin) * (1 - strip_cover[..., None]) + strip_paint, strip
        )
    picture[rows, columns] = edited


def _cover(change: Array) -> Array:
    """How much of the picture's fine detail the paint hides: lips under teeth, say."""
    size = np.abs(change).mean(axis=2)
    return np.minimum(cv2.GaussianBlur(size, (3, 3), 0) / COVER_LEVELS, 1)


@cache
def _feather(size: int) -> Array:
    """Fades the edit out toward the crop's edges, so that it leaves no seam."""
    inward = np.minimum(np.arange(size), np.arange(size)[::-1]) / (FEATHER * size)
    ramp = np.sin(np.minimum(inward, 1) * np.pi / 2, dtype=np.float32) ** 2
    return np.outer(ramp, ramp)[..., None]
