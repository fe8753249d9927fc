"""Decides when and where a clip is searched for new faces.

A detector costs as much as encoding several frames, and a face can only arrive where the picture
changes. So it searches what has changed, and then rests in proportion to the cost.
"""

import cv2
import numpy as np

from engine.canvas import Canvas, covered, stretch
from engine.faces.detect import EVERYWHERE, GLANCE_AREA, Part
from engine.faces.placement import Placement
from engine.support.arrays import Array

CELLS = 32  # along each side
CHANGE_LEVELS = 12
CUT_SHARE = 0.5  # of the cells, changing from one frame to the next
MARGIN_CELLS = 2
# In frames: (while no face is followed, while one is).
REST = 6, 20  # after a glance of the full cost
FULL_SEARCH_EVERY = 30, 180  # for a face that was missed and keeps still
SHORTEST_REST = 3


class Scout:
    def __init__(self) -> None:
        self._size = 0, 0
        self._now = self._searched = np.zeros((CELLS, CELLS, 3), np.float32)
        self._rest = self._age = 0

    def is_cut(self, canvas: Canvas) -> bool:
        """Call it once for each frame, first."""
        last, self._now = self._now, canvas.resized((CELLS, CELLS), rough=True).astype(np.float32)
        size, self._size = self._size, canvas.size
        self._rest, self._age = self._rest - 1, self._age + 1
        cut = size != canvas.size or self._changed_since(last).mean() > CUT_SHARE
        if cut:
            self.alert()
        return bool(cut)

    def alert(self) -> None:
        """Have the next search come at once, and cover everything."""
        self._rest, self._age = 0, max(FULL_SEARCH_EVERY)

    def part_to_search(self, followed: list[Placement]) -> Part | None:
        if self._rest > 0:
            return None
        if self._age >= FULL_SEARCH_EVERY[bool(followed)]:
            return EVERYWHERE
        changed = self._changed_since(self._searched)
        to_cells = stretch(self._size, (CELLS, CELLS))
        for placement in followed:
            changed[covered(to_cells @ placement.matrix(CELLS), (4, 4, 22, 26), changed.shape)] = 0
        x, y, width, height = cv2.boundingRect(changed)
        if not width:
            return None
        margin = MARGIN_CELLS + min(width, height) // 4
        ends = np.array([x - margin, y - margin, x + width + margin, y + height + margin])
        left, top, right, bottom = (ends.clip(0, CELLS - 0.01) / CELLS).tolist()
        return left, top, right, bottom

    def searched(self, part: Part, following: bool) -> None:
        left, top, right, bottom = part
        self._searched = self._now
        rest = min(1, (right - left) * (bottom - top) / GLANCE_AREA) * REST[following]
        self._rest = max(SHORTEST_REST, round(rest))
        if part == EVERYWHERE:
            self._age = 0

    def _changed_since(self, earlier: Array) -> Array:
        difference = cv2.transform(cv2.absdiff(self._now, earlier), np.full((1, 3), 1 / 3))
        return (difference > CHANGE_LEVELS).astype(np.uint8)
