"""Decides when and where a clip is searched for new faces.

A detector costs as much as encoding several frames, and a face can only arrive where the picture
changes. So it searches what has changed, and then rests in proportion to the cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from engine.faces.detect import EVERYWHERE, GLANCE_AREA, Part
from engine.faces.placement import Placement
from engine.pixels.geometry import Size, covered, shift, stretch
from engine.support.arrays import Array

CELLS = 32  # along each side
CHANGE_LEVELS = 12
CUT_SHARE = 0.5  # of the cells, changing from one frame to the next
MARGIN_CELLS = 2
HEAD_CORNER, HEAD_SIZE = shift(4.5, 4.5), (22, 26)  # in a crop that is CELLS wide
# In frames: (while no face is tracked, while one is).
REST = 6, 20  # after a glance of the full cost
FULL_SEARCH_EVERY = 30, 180  # for a face that was missed and keeps still
SHORTEST_REST = 3

_MEAN = np.full((1, 3), 1 / 3)


class Thumbnail(NamedTuple):
    cells: Array
    size: Size  # of the frame
    is_cut: bool


class SearchSchedule:
    def __init__(self) -> None:
        self._searched = np.zeros((CELLS, CELLS, 3), np.float32)
        self._last = Thumbnail(self._searched, (0, 0), True)
        self._since_search = self._since_full = 0
        self._cost = 0.0  # of the last search, as a share of the largest glance

    def see(self, cells: Array, size: Size) -> Thumbnail:
        """Call it with the frames in order."""
        is_new = cv2.countNonZero(_changed(cells, self._last.cells)) > CUT_SHARE * CELLS**2
        self._last = Thumbnail(cells, size, is_new or size != self._last.size)
        return self._last

    def plan(self, frame: Thumbnail, tracked: Sequence[Placement], lost: bool) -> Part | None:
        """What to search in this frame. Call it with the frames in order, after `see`."""
        self._since_search, self._since_full = self._since_search + 1, self._since_full + 1
        part: Part | None = EVERYWHERE
        if not (lost or frame.is_cut):
            if self._since_search < max(SHORTEST_REST, round(self._cost * REST[bool(tracked)])):
                return None
            if self._since_full < FULL_SEARCH_EVERY[bool(tracked)]:
                part = self._changed_part(frame, tracked)
        if part:
            left, top, right, bottom = part
            self._searched, self._since_search = frame.cells, 0
            self._cost = min(1, (right - left) * (bottom - top) / GLANCE_AREA)
            self._since_full *= part != EVERYWHERE
        return part

    def _changed_part(self, frame: Thumbnail, tracked: Sequence[Placement]) -> Part | None:
        changed = _changed(frame.cells, self._searched)
        to_cells = stretch(frame.size, (CELLS, CELLS))
        for placement in tracked:
            head = to_cells @ placement.matrix(CELLS) @ HEAD_CORNER
            changed[covered(head, HEAD_SIZE, (CELLS, CELLS), margin=0).slices] = 0
        x, y, width, height = cv2.boundingRect(changed)
        if not width:
            return None
        margin = MARGIN_CELLS + min(width, height) // 4
        ends = np.array([x - margin, y - margin, x + width + margin, y + height + margin])
        left, top, right, bottom = (ends.clip(0, CELLS - 0.01) / CELLS).tolist()
        return left, top, right, bottom


def _changed(cells: Array, earlier: Array) -> Array:
    return (cv2.transform(cv2.absdiff(cells, earlier), _MEAN) > CHANGE_LEVELS).view(np.uint8)
