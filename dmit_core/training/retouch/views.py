"""Cuts augmented views, with their part maps, from large aligned faces."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from dmit_core.data.celebamask import FRAME, part_map
from dmit_core.data.dataset import Dataset, Picture
from dmit_core.faces import View
from dmit_core.training.crops import Pose, add_grain, relight

UNKNOWN = 255  # in a part map, where the picture ends
ALIGNED, PIVOT = Pose(), 0.5 + 0.735j  # a pose turns about the mouth
_INVERSE = cv2.WARP_INVERSE_MAP


class Portrait(NamedTuple):
    picture: Picture
    parts: Picture

    @classmethod
    def of(cls, faces: Dataset, index: int, mirrored: bool = False) -> "Portrait":
        pair = faces.picture(index), part_map(faces.examples[index])
        return cls(*(np.asarray(cv2.flip(one, 1), np.uint8) if mirrored else one for one in pair))

    def cut(self, view: View, pose: Pose = ALIGNED, finer: int = 1) -> "Portrait":
        """The part map is `finer` times the view's size."""
        matrix, size = (
            _matrix(view, pose, self.parts.shape[1], finer),
            np.multiply(view.size, finer),
        )
        flags = cv2.INTER_NEAREST | _INVERSE
        parts = cv2.warpAffine(self.parts, matrix, size.tolist(), None, flags, 0, (UNKNOWN,))
        return Portrait(cut_view(self.picture, view, pose), np.asarray(parts))


def cut_view(picture: Picture, view: View, pose: Pose = ALIGNED) -> Picture:
    while picture.shape[1] > 1.5 * view.scale * FRAME[2]:
        picture = np.asarray(cv2.resize(picture, None, None, 0.5, 0.5, cv2.INTER_AREA))
    matrix, flags = _matrix(view, pose, picture.shape[1], 1), cv2.INTER_LINEAR | _INVERSE
    return np.asarray(cv2.warpAffine(picture, matrix, view.size, None, flags, cv2.BORDER_REPLICATE))


def _matrix(view: View, pose: Pose, side: int, finer: int) -> NDArray[np.float64]:
    """From the view's pixels to those of a picture that is `side` wide."""
    left, top, span = FRAME
    turn = np.exp(complex(pose.log_scale, pose.angle))
    corner = PIVOT + complex(pose.x, pose.y) + turn * (complex(view.left, view.top) - PIVOT)
    step = side / span / view.scale / finer * turn
    origin = (corner - complex(left, top)) * side / span + (step - 1) * (0.5 + 0.5j)
    return np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])


def chances(faces: Dataset, odds: Mapping[str, float]) -> NDArray[np.float64]:
    """Of each face being drawn, where those with the labels in `odds` count for more."""
    weights = 1 + np.sum([(more - 1) * faces.has(name) for name, more in odds.items()], 0, float)
    return np.asarray(weights / weights.sum())


def degrade(picture: Picture, rng: np.random.Generator, most_blur: float) -> Picture:
    """As another camera would see it: in other light and colours, softer, and with grain."""
    grey = picture.mean(2, np.float32, keepdims=True)
    saturation = 0 if rng.random() < 0.08 else rng.uniform(0.55, 1.25)
    values = grey + saturation * (picture - grey)
    if rng.random() < 0.25:
        contrast = rng.uniform(0.55, 1)
        values = contrast * values + rng.uniform(0, 160 * (1 - contrast))
    picture = values.clip(0, 255).astype(np.uint8)
    if rng.random() < 0.7:
        picture = relight(picture, rng, 0.25)
    if rng.random() < 0.35:
        picture = np.asarray(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.4, most_blur)))
    return add_grain(picture, rng, 7) if rng.random() < 0.3 else picture
