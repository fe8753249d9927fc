"""Where a face's square crop lies in its picture. Points are complex numbers, x + iy."""

import cmath
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from engine.arrays import Array, Picture, to_levels
from engine.bundle import FaceLayout

# Training sampled its crops bilinearly at about this many pixels a step; more would alias.
MAX_STEP = 1.5
CENTRE = 0.5 + 0.5j


@dataclass(frozen=True)
class Placement:
    centre: complex
    span: complex  # the crop's top edge, from left to right: its length and its angle

    @classmethod
    def filling(cls, picture: Picture) -> Self:
        """The largest square in the picture's middle."""
        height, width, _ = picture.shape
        return cls(complex(width - 1, height - 1) / 2, min(height, width))

    @classmethod
    def from_box(cls, box: Array, layout: FaceLayout) -> Self:
        """Detectors frame a face in different shapes, but agree on its centre and its area."""

        def centre_and_side(x: float, y: float, w: float, h: float) -> tuple[complex, float]:
            return complex(x + w / 2, y + h / 2), float(np.sqrt(w * h))

        centre, side = centre_and_side(*box)
        usual_centre, usual_side = centre_and_side(*layout.box)
        span = side / usual_side
        return cls(centre - span * (usual_centre - CENTRE), span)

    @classmethod
    def from_landmarks(cls, landmarks: Array, layout: FaceLayout) -> Self:
        usual = np.array(layout.landmarks) @ [1, 1j] - CENTRE
        span, centre = np.polyfit(usual, landmarks @ [1, 1j], 1)
        return cls(complex(centre), complex(span))

    def corrected(self, pose: Array) -> Self:
        """The aligned placement, given how the reader says that this one is off."""
        x, y, log_scale, angle = map(float, pose)
        span = self.span / cmath.exp(complex(log_scale, angle))
        return type(self)(self.centre - span * complex(x, y), span)

    def distance(self, other: Self) -> float:
        """How far the two lie apart, in crop sides."""
        shift = abs(self.centre - other.centre) + abs(self.span - other.span) / 4
        return shift / max(abs(self.span), abs(other.span))

    def toward(self, other: Self, share: float) -> Self:
        return type(self)(
            self.centre + share * (other.centre - self.centre),
            self.span + share * (other.span - self.span),
        )

    def matrix(self, size: int) -> Array:
        """The affine map from the pixels of a crop of that size to the picture's."""
        step = self.span / size
        origin = self.centre - step * (size - 1) * CENTRE
        return np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])

    def crop(self, picture: Picture, size: int) -> Array:
        matrix, step = self.matrix(size), abs(self.span) / size
        if step > MAX_STEP:
            factor = int(np.ceil(step / MAX_STEP))  # OpenCV averages whole blocks much faster
            rows, columns = covered(matrix, (-2, -2, size + 4, size + 4), picture)
            if min(picture[rows, columns].shape[:2]) >= factor:
                picture = shrink(picture[rows, columns], 1 / factor)
                matrix[:, 2] -= np.array([columns.start, rows.start]) + (factor - 1) / 2
                matrix /= factor
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return to_levels(
            cv2.warpAffine(
                picture, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE
            )
        )


def shrink(picture: Picture, scale: float) -> Picture:
    if scale >= 1:
        return picture
    return cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def covered(matrix: Array, box: tuple[int, ...], picture: Picture) -> tuple[slice, slice]:
    """The picture's rows and columns that a box (x, y, width, height) of the crop touches."""
    x, y, width, height = box
    corners = matrix @ [[x, x + width] * 2, [y, y, y + height, y + height], [1] * 4]
    limits = picture.shape[1::-1]
    left, top = np.clip(np.floor(corners.min(axis=1)), 0, limits).astype(int)
    right, bottom = np.clip(np.ceil(corners.max(axis=1)) + 1, 0, limits).astype(int)
    return slice(top, bottom), slice(left, right)
