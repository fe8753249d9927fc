"""Where a face's square crop lies in its picture. Points are complex numbers, x + iy."""

import cmath
from dataclasses import dataclass
from typing import Self

import numpy as np

from dmit_core.faces import View
from engine.bundle import FaceLayout
from engine.pixels.geometry import Size
from engine.support.arrays import Array

CENTRE = 0.5 + 0.5j


@dataclass(frozen=True)
class Placement:
    centre: complex
    span: complex  # the crop's top edge, from left to right: its length and its angle

    @classmethod
    def filling(cls, size: Size) -> Self:
        """The largest square in the picture's middle."""
        width, height = size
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

    def box(self, layout: FaceLayout) -> Array:
        """The reverse of `from_box`. It stays upright, however the face is tilted."""
        x, y, width, height = layout.box
        centre = self.centre + self.span * (complex(x + width / 2, y + height / 2) - CENTRE)
        size = abs(self.span) * np.array([width, height])
        return np.concatenate([[centre.real, centre.imag] - size / 2, size])

    def landmarks(self, layout: FaceLayout) -> Array:
        """The reverse of `from_landmarks`."""
        points = self.centre + self.span * (np.array(layout.landmarks) @ [1, 1j] - CENTRE)
        return np.column_stack([points.real, points.imag])

    def corrected(self, pose: list[float]) -> Self:
        """The aligned placement, given how the reader says that this one is off."""
        x, y, log_scale, angle = pose[:4]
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

    def inside(self, frame: Self) -> Self:
        """This placement, measured from the centre of `frame` and in its sides."""
        return type(self)((self.centre - frame.centre) / frame.span, self.span / frame.span)

    def outside(self, frame: Self) -> Self:
        """The reverse of `inside`."""
        return type(self)(frame.centre + frame.span * self.centre, frame.span * self.span)

    def matrix(self, size: int) -> Array:
        """The 3×3 map from the pixels of a crop of that size to the picture's."""
        return self._matrix(0j, size)

    def view_matrix(self, view: View) -> Array:
        return self._matrix(complex(view.left, view.top), view.scale)

    def _matrix(self, corner: complex, scale: float) -> Array:
        step = self.span / scale
        origin = self.centre + self.span * (corner - CENTRE) + step * CENTRE
        return np.array(
            [[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag], [0, 0, 1]]
        )
