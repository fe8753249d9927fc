"""Reads the outline of the lips from a part map."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmit_core.data.dataset import Picture
from dmit_core.faces import LIPS, parts

Floats = NDArray[np.floating]
END_PIXELS = 3  # of a mask's tip, whose middle is the point


class Outline(NamedTuple):
    """In pixels from the map's edges."""

    edges: Floats  # (EDGES, width): the row of each edge in each column
    inside: NDArray[np.bool_]  # (width,): the columns that cross the mouth
    points: Floats  # (POINTS, 2)


def trace(part_map: Picture) -> Outline | None:
    """None unless both lips and the nose are there."""
    upper, lower, nose = (part_map == part for part in parts("upper-lip", "lower-lip", "nose"))
    if not (upper.any() and lower.any() and nose.any()):
        return None
    lips = np.isin(part_map, LIPS)
    top, bottom = lips.argmax(0), len(lips) - lips[::-1].argmax(0)
    # Between shut lips, the masks leave a few pixels to neither.
    gap = (part_map == parts("mouth")[0]).sum(0)
    spare = (bottom - top - upper.sum(0) - lower.sum(0) - gap) / 2
    inner = top + upper.sum(0) + spare
    y, x = np.array(np.nonzero(lips)) + 0.5
    corners = [
        (x.min() - 0.5, y[x < x.min() + END_PIXELS].mean()),
        (x.max() + 0.5, y[x > x.max() - END_PIXELS].mean()),
    ]
    y, x = np.array(np.nonzero(nose)) + 0.5
    base = x[y > y.max() - 4 * END_PIXELS].mean(), y.max()
    edges = np.array([top, inner, inner + gap, bottom], np.float32)
    return Outline(edges, lips.sum(0) > 0, np.array([*corners, base], np.float32))
