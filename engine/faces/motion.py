"""Measures how a face moves between frames. The reader is ten times too rough for that."""

from typing import Any

import cv2
import numpy as np

from engine.bundle import FaceLayout
from engine.faces.placement import CENTRE, Placement
from engine.pixels.opencv.sample import Sampler
from engine.support.arrays import Array

SIDE = 128  # of the grey crops that are compared
GRID = 4  # points along each side of the face, whose motion gives its own
MIDDLE = (SIDE - 1) * CENTRE
ROUNDING = 1e-5  # in crop sides; a still face must give exactly the same crop
SETTINGS: dict[str, Any] = {
    "winSize": (17, 17),
    "maxLevel": 2,
    "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
}


class OpticalFlow:
    """Of one face, from the frame that it was last given."""

    def __init__(self, layout: FaceLayout, view: Sampler, placement: Placement) -> None:
        x, y, width, height = layout.box
        steps = np.linspace(0.22, 0.78, GRID)
        self._points = ((x + width * steps) + 1j * (y + height * steps)[:, None]).ravel() - CENTRE
        self._crop, self._cropped_at = _grey_crop(view, placement), placement

    def carry(self, placement: Placement, view: Sampler) -> Placement:
        """Where the face that was at `placement` is in the next frame."""
        before, there = self._crop, placement.inside(self._cropped_at)
        self._crop, self._cropped_at = _grey_crop(view, placement), placement
        start, guess = _in_crop(there.centre + there.span * self._points), _in_crop(self._points)
        end, status, _ = cv2.calcOpticalFlowPyrLK(before, self._crop, start, guess, **SETTINGS)
        found = status[:, 0] > 0
        if np.count_nonzero(found) < GRID:
            return placement
        old, new = self._points[found], (end.view(np.complex64)[found, 0] - MIDDLE) / SIDE
        spread = old - old.mean()
        scale = np.vdot(spread, new) / np.vdot(spread, spread)
        moved = Placement(complex(new.mean() - scale * old.mean()), complex(scale)).outside(
            placement
        )
        return placement if moved.distance(placement) < ROUNDING else moved


def _in_crop(points: Array) -> Array:
    return (SIDE * points + MIDDLE).astype(np.complex64).view(np.float32).reshape(-1, 2)


def _grey_crop(view: Sampler, placement: Placement) -> Array:
    return view.grey_crop(placement.matrix(SIDE), (SIDE, SIDE))
