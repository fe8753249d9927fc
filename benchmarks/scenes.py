"""Made-up footage: the sample portrait swaying before a wall, under a camera's noise."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from engine import Surface
from engine.bundle import SAMPLE
from engine.media.images import read_image
from engine.support.arrays import Array

Item = TypeVar("Item")

FACE_CENTRE, FACE_HEIGHT = (265, 210), 220  # in the sample, from brow to chin


class Scene(NamedTuple):
    height: int
    face_share: float  # of the frame's height
    faces_across: int = 1  # and as many down
    grain: float = 2.0  # in grey levels


SCENES = {
    "720p-close-up": Scene(720, 0.5),
    "1080p-close-up": Scene(1080, 0.5),
    "4k-close-up": Scene(2160, 0.5),
    "1080p-small-face": Scene(1080, 0.075),
    "1080p-nine-faces": Scene(1080, 0.15, 3),
}


def footage(scene: Scene, count: int) -> Iterator[Array]:
    (height, share, across, levels), rng = scene, np.random.default_rng(0)
    width, portrait = height * 16 // 9, read_image(SAMPLE).pixels[: 600 if across == 1 else 420]
    colours = rng.integers(60, 190, (9, 16, 3), np.uint8)
    wall = cv2.resize(colours, (width, height), interpolation=cv2.INTER_CUBIC)
    grain = rng.normal(0, levels, (height + 64, width + 64, 1)).repeat(3, 2).astype(np.int8)
    for index in range(count):
        phase, (x, y), picture = index / 20, rng.integers(64, size=2), wall.copy()
        for place in np.ndindex(across, across):
            scale, sway = share * height / FACE_HEIGHT, (0.03 * np.sin(0.7 * phase), 0)
            matrix = cv2.getRotationMatrix2D(FACE_CENTRE, 3 * np.sin(phase), scale)
            matrix[:, 2] += ((np.array(place) + 0.5) / across + sway) * (
                width,
                height,
            ) - FACE_CENTRE
            cv2.warpAffine(
                portrait, matrix, (width, height), picture, borderMode=cv2.BORDER_TRANSPARENT
            )
        yield cv2.add(picture, grain[y : y + height, x : x + width], dtype=cv2.CV_8U)


def there_and_back(frames: list[Item], count: int) -> list[Item]:
    """A long clip with no cut, from few frames."""
    return list(islice(cycle(frames + frames[::-1]), count))


def as_nv12(picture: Array) -> Surface:
    planar, height = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420), len(picture)
    chroma = planar[height:].reshape(2, -1).T.reshape(height // 2, -1)
    return Surface(np.vstack([planar[:height], chroma]), matrix="bt601")
