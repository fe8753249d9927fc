"""Shapes a crop's edit so that it can lie on the picture at the picture's own resolution."""

from functools import cache

import cv2
import numpy as np

from engine.canvas import Overlay
from engine.layers import Change, measure
from engine.support.arrays import Array, Arrays

FEATHER = 0.08  # of the crop's side
STILL_PIXELS = 0.1  # a smaller flow would only soften the picture
COVER_LEVELS = 40.0  # paint that changes this much hides all of the detail beneath it


def face_change(crop: Array, layers: Arrays, strength: float) -> Change:
    return measure(crop, layers, strength * feather(len(crop)), STILL_PIXELS)


def face_overlay(crop: Array, change: Change) -> Overlay:
    """The warp moves the picture's own pixels and the paint is added as a change, so skin and hair
    keep detail that the crop is too small to hold. Under thick paint, that detail fades out.
    """
    thickness = cv2.transform(np.abs(change.tint), np.full((1, 3), 1 / (3 * COVER_LEVELS)))
    cover = np.minimum(cv2.GaussianBlur(thickness, (3, 3), 0), 1)
    return Overlay(change.tint + cv2.merge([cover] * 3) * change.moved(crop), cover, change.flow)


@cache
def feather(size: int) -> Array:
    """Fades the edit out toward the crop's edges, so that it leaves no seam."""
    inward = np.minimum(np.arange(size), np.arange(size)[::-1]) / (FEATHER * size)
    ramp = np.sin(np.minimum(inward, 1) * np.pi / 2, dtype=np.float32) ** 2
    return np.outer(ramp, ramp)[..., None]
