"""Follows faces from frame to frame, so that an edit neither drops out nor trembles."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from engine.canvas import Canvas
from engine.edit.smoothing import Memory
from engine.faces.align import LIKELY_SCORE, SAME_FACE, Aligner, Face, is_new
from engine.faces.detect import MIN_FACE_PIXELS, Detector
from engine.faces.placement import CENTRE, Placement
from engine.faces.scout import Scout
from engine.support.arrays import Array

READER_RATE = 0.1  # it corrects the drift of the motion between frames
# In crop sides. A correction this large is taken at once, and a move this small is noise.
MOVE, STILL = 0.06, 0.002
GRID = 4  # points along each side of the face, whose motion gives its own
TURN_RATE = 0.4
FADE_STEP = 0.2  # the most that an edit's weight changes in a frame
# The edit is whole at the first of each pair, and gone at the second.
TURN_FADE = 0.26, 0.32  # a three-quarter view, and nearly a profile
PIXELS_FADE = MIN_FACE_PIXELS, 16  # the face's width


@dataclass(eq=False)
class Track:
    """One face through a clip. In a lone picture, it is seen once."""

    face: Face
    crop: Array  # at the face's placement, in the present frame
    weight: float = 1.0
    memories: defaultdict[int, Memory] = field(default_factory=lambda: defaultdict(Memory))


class Tracker:
    def __init__(self, aligner: Aligner) -> None:
        self._aligner, self._scout = aligner, Scout()
        self._tracks: list[Track] = []

    def find(self, canvas: Canvas, detector: Detector) -> list[Track]:
        cut = self._scout.is_cut(canvas)
        earlier, tracks = [] if cut else self._tracks, list[Track]()
        for track in earlier:
            if self._follow(canvas, track) and is_new(track.face.placement, _faces(tracks)):
                tracks.append(track)
            else:
                self._scout.alert()
        if part := self._scout.part_to_search([track.face.placement for track in tracks]):
            for face in self._aligner.find_more(canvas, detector, _faces(tracks), part):
                tracks.append(start_track(canvas, face, self._aligner.size))
                self._follow(canvas, tracks[-1])  # so that it is read as later frames will be
                tracks[-1].weight = self._fitness(face) if cut else 0.0
            self._scout.searched(part, following=bool(tracks))
        for track in tracks:
            step = self._fitness(track.face) - track.weight
            track.weight += max(-FADE_STEP, min(step, FADE_STEP))
        self._tracks = tracks
        return tracks

    def match(self, canvas: Canvas, faces: list[Face]) -> list[Track]:
        """The caller's own faces, each with the memory of the one that was nearest to it."""
        earlier, self._tracks = list(self._tracks), []
        for face in faces:
            track = start_track(canvas, face, self._aligner.size)
            distances = [face.placement.distance(last.face.placement) for last in earlier]
            if min(distances, default=np.inf) <= SAME_FACE:
                last = earlier.pop(int(np.argmin(distances)))
                last.face, last.crop = track.face, track.crop
                track = last
            self._tracks.append(track)
        return self._tracks

    def _follow(self, canvas: Canvas, track: Track) -> bool:
        """Move the track on to this frame, and say whether the face is still there."""
        last, size = track.face, self._aligner.size
        crop = last.placement.crop(canvas, size)
        placement = _carried(last.placement, track.crop, crop, self._aligner.layout.box)
        seen = self._aligner.look(crop, last.placement)
        if seen.placement.distance(last.placement) > MOVE or seen.score < LIKELY_SCORE:
            seen = self._aligner.align(canvas, seen.placement, looks=2)
        share = READER_RATE + (placement.distance(seen.placement) / MOVE) ** 2
        placement = placement.toward(seen.placement, min(share, 1))
        if placement.distance(last.placement) < STILL:
            placement = last.placement
        track.crop = crop if placement is last.placement else placement.crop(canvas, size)
        turn = last.turn + TURN_RATE * (seen.turn - last.turn)
        track.face = replace(seen, placement=placement, turn=turn)
        return seen.score >= LIKELY_SCORE and self._width(seen) > PIXELS_FADE[1] - 2

    def _fitness(self, face: Face) -> float:
        """How well the model can edit this face, from 0 to 1."""
        by_size = np.interp(self._width(face), PIXELS_FADE[::-1], (0, 1))
        return float(min(by_size, np.interp(face.turn, TURN_FADE, (1, 0))))

    def _width(self, face: Face) -> float:
        return abs(face.placement.span) * self._aligner.layout.box[2]


def start_track(canvas: Canvas, face: Face, size: int) -> Track:
    return Track(face, face.placement.crop(canvas, size))


def _faces(tracks: list[Track]) -> list[Face]:
    return [track.face for track in tracks]


def _carried(placement: Placement, before: Array, after: Array, box: list[float]) -> Placement:
    """Moved as the face moved between two crops. The reader is ten times too rough for that."""
    size, (x, y, width, height) = len(before), box
    steps = np.linspace(0.22, 0.78, GRID)
    points = np.stack(np.meshgrid(x + width * steps, y + height * steps), -1).reshape(-1, 2)
    start = (size * points).astype(np.float32)
    greys = (np.ascontiguousarray(crop[..., 1], np.uint8) for crop in (before, after))
    end, found, _ = cv2.calcOpticalFlowPyrLK(*greys, start, None, winSize=(17, 17), maxLevel=1)  # type: ignore[call-overload]
    if found.sum() < GRID:
        return placement
    old, new = ((p[found[:, 0] > 0] @ [1, 1j] - (size - 1) * CENTRE) / size for p in (start, end))
    spread = old - old.mean()
    scale = np.vdot(spread, new) / np.vdot(spread, spread)
    shift = new.mean() - scale * old.mean()
    return Placement(
        complex(placement.centre + placement.span * shift), complex(placement.span * scale)
    )
