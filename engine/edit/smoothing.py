"""Keeps the edit of one face, or of a whole scene, from trembling between frames.

The network answers noise in one place with a change everywhere, through its norms. So the edit
follows the network at once where the picture moved, and only slowly where it did not.
"""

import cv2
import numpy as np

from engine.layers import Change
from engine.support.arrays import Array

NOISE_LEVELS, MOTION_LEVELS = 4.0, 24.0  # of local difference: not followed, and followed at once
SLOWEST_RATE = 0.08
VECTOR_RATE = 0.1
CUT_SHARE = 0.6  # when this much of the picture moves at once, it is another picture
COARSE = 4  # motion is judged on blocks of this side


class Memory:
    """`observe` and `vector` see the frames in order; so does `change`, some frames behind."""

    def __init__(self) -> None:
        self._seen: Array | None = None  # the picture, as far as the edit has followed it
        self._purpose: object = None
        self._vectors: dict[str, Array] = {}
        self._change: Change | None = None

    def observe(self, image: Array, purpose: object) -> Array | None:
        """How fast each pixel's edit should follow, or None if it should start afresh."""
        height, width, _ = image.shape
        blocks = -(-width // COARSE), -(-height // COARSE)
        now = cv2.resize(image, blocks, interpolation=cv2.INTER_AREA).astype(np.float32)
        seen, same_purpose = self._seen, purpose is self._purpose
        self._seen, self._purpose = now, purpose
        if seen is None or seen.shape != now.shape:
            self._vectors.clear()
            return None
        motion = cv2.transform(cv2.absdiff(now, seen), np.full((1, 3), 1 / 3))
        if np.mean(motion > MOTION_LEVELS / 2) > CUT_SHARE:
            self._vectors.clear()
            return None
        if not same_purpose:
            return None
        motion = cv2.blur(cv2.dilate(motion, np.ones((3, 3), np.uint8)), (3, 3))
        rate = ((motion - NOISE_LEVELS) / (MOTION_LEVELS - NOISE_LEVELS)).clip(SLOWEST_RATE, 1)
        self._seen = seen + rate[..., None] * (now - seen)
        return cv2.resize(rate, (width, height))

    def vector(self, name: str, value: Array) -> Array:
        last = self._vectors.get(name, value)
        self._vectors[name] = last + VECTOR_RATE * (value - last)
        return self._vectors[name]

    def change(self, change: Change, rate: Array | None) -> Change:
        last = self._change
        if rate is not None and last is not None and last.tint.shape == change.tint.shape:
            flow = change.flow
            if flow is not None and last.flow is not None:
                flow = _follow(last.flow, flow, rate)
            change = Change(_follow(last.tint, change.tint, rate), flow)
        self._change = change
        return change


def _follow(last: Array, new: Array, rate: Array) -> Array:
    return last + cv2.merge([rate] * new.shape[2]) * (new - last)
