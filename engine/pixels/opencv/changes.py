"""The pixels in which two pictures on the host differ."""

import cv2
import numpy as np

from engine.support.arrays import Array


def host_changes(planes: list[tuple[Array, Array]], closing: int) -> Array:
    height, width, _ = planes[0][0].shape
    matte: Array = np.zeros((height, width), np.uint8)
    for old, new in planes:
        zeros = np.zeros(old.shape[2])
        changed = cv2.bitwise_not(cv2.inRange(cv2.absdiff(old, new), zeros, zeros))
        if changed.shape != matte.shape:  # each chroma sample colours a block of pixels
            down, across = -(-height // len(changed)), -(-width // changed.shape[1])
            changed = cv2.resize(changed, None, None, across, down, cv2.INTER_NEAREST)
        matte |= changed[:height, :width]
    x, y, across, down = cv2.boundingRect(matte)
    part = matte[
        max(0, y - closing) : y + down + closing, max(0, x - closing) : x + across + closing
    ]
    part[...] = cv2.morphologyEx(part, cv2.MORPH_CLOSE, np.ones((closing, closing), np.uint8))
    return matte
