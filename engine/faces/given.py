"""Checks the boxes or landmarks that a caller gives in place of the detector."""

from typing import Any

import numpy as np

from engine.bundle import FaceLayout
from engine.errors import UsageError
from engine.faces.placement import Placement
from engine.pixels.geometry import Size

# A picture's faces, each with whether it came from a box, and so has yet to be aligned.
Given = list[tuple[Placement, bool]]


def given_placements(faces: Any, size: Size, layout: FaceLayout) -> Given:
    """`faces` may be a detector's tensor, on any device."""
    try:
        marks = np.array(faces.tolist() if hasattr(faces, "tolist") else faces, dtype=float)
    except (TypeError, ValueError) as error:
        raise UsageError("faces must be boxes or landmarks, as numbers") from error
    if not marks.size:
        return []
    if marks.shape in ((4,), (5, 2)):
        marks = marks[None]
    if marks.shape[1:] not in ((4,), (5, 2)) or not np.isfinite(marks).all():
        raise UsageError(
            "faces must be finite boxes (x, y, width, height) or five landmarks (x, y) each;"
            f" these have shape {marks.shape}"
        )
    are_boxes, limits = marks.ndim == 2, np.array(size)
    for mark in marks:
        low, extent = (mark[:2], mark[2:]) if are_boxes else (mark.min(0), np.ptp(mark, axis=0))
        if ((extent < 2) | (extent > 4 * limits) | (low >= limits) | (low + extent <= 0)).any():
            raise UsageError(f"the face {mark.tolist()} is empty or lies outside the picture")
    place = Placement.from_box if are_boxes else Placement.from_landmarks
    return [(place(mark, layout), are_boxes) for mark in marks]
