"""Tracks faces through a clip, a batch at a time, so that an edit neither drops out nor trembles.

Optical flow carries each face through the batch with no network. The reader then looks at all of
those places in one call, and a filter mixes its corrections into the motion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from engine.faces.detect import EVERYWHERE, MIN_FACE_PIXELS
from engine.faces.finder import LIKELY_SCORE, SAME_FACE, Face, Finder, Search, Spot, is_new
from engine.faces.motion import OpticalFlow
from engine.faces.placement import Placement
from engine.faces.schedule import SearchSchedule

READER_RATE = 0.1  # it corrects the drift of the optical flow
# In crop sides. A correction this large is taken at once, and a move this small is noise.
MOVE, STILL = 0.06, 0.002
SLIP, RESTARTS = 0.1, 4  # flow that is this far off starts again, at most this often in a batch
JUMP = 0.4  # a face that is found this near to one that was just lost is the same one
TURN_RATE = 0.4
FADE_STEP = 0.2  # the most that an edit's weight changes in a frame
# The edit is gone at the first of each pair, and whole at the second.
TURN_FADE = 0.32, 0.26  # nearly a profile, and a three-quarter view
PIXELS_FADE = 16, MIN_FACE_PIXELS  # the face's width


@dataclass(eq=False)
class Track:
    """One face through a clip, as it was last seen. In a lone picture, it is seen once."""

    face: Face
    weight: float = 1.0
    flow: OpticalFlow | None = None
    id: int = 0  # none yet


class Sighting(NamedTuple):
    track: Track
    face: Face
    weight: float  # how much of the edit it gets


class _Path(NamedTuple):
    """Where optical flow puts a face in each frame from `start`."""

    track: Track
    start: int
    placements: list[Placement]


@dataclass
class _Progress:
    """What is known so far of the frames of one batch."""

    finder: Finder
    cuts: list[bool]
    sightings: list[list[Sighting]]
    lost: list[tuple[int, Track]] = field(
        default_factory=list
    )  # with the frame that it was lost in

    def placements(self, frame: int) -> list[Placement]:
        return [sighting.face.placement for sighting in self.sightings[frame]]


class Tracker:
    def __init__(self) -> None:
        self._schedule = SearchSchedule()
        self._tracks: list[Track] = []
        self._search_next = False

    def find(self, finder: Finder) -> list[list[Sighting]]:
        sizes = (view.size for view in finder.previews)
        thumbnails = list(map(self._schedule.see, finder.thumbnails, sizes))
        progress = _Progress(finder, [t.is_cut for t in thumbnails], [[] for _ in thumbnails])
        _follow(progress, [_carry(progress, track, 0, []) for track in self._tracks])
        searches, just_lost = [], list[tuple[int, Track]]()
        for frame, thumbnail in enumerate(thumbnails):
            due = [entry for entry in progress.lost if entry[0] <= frame]
            progress.lost = [entry for entry in progress.lost if entry[0] > frame]
            just_lost += due
            known, lost, self._search_next = progress.placements(frame), self._search_next, False
            if part := self._schedule.plan(thumbnail, known, lost or bool(due)):
                searches.append(Search(frame, part, known))
            # What a full search finds decides where the later frames need one.
            if searches and (part == EVERYWHERE or frame == len(thumbnails) - 1):
                _follow(progress, _start_paths(progress, searches, just_lost))
                searches = []
        self._search_next = bool(progress.lost)
        self._tracks = [sighting.track for sighting in progress.sightings[-1]]
        return progress.sightings

    def match(self, faces: list[Face]) -> list[Sighting]:
        """The caller's own faces in one frame, each on the track that was nearest to it."""
        earlier, self._tracks = self._tracks, []
        for face in faces:
            if track := _nearest(earlier, face.placement, SAME_FACE):
                earlier.remove(track)
                track.face = face
            self._tracks.append(track or Track(face))
        return [Sighting(track, track.face, 1.0) for track in self._tracks]


def _start_paths(
    progress: _Progress, searches: list[Search], lost: list[tuple[int, Track]]
) -> list[_Path]:
    paths: list[_Path] = []
    for (frame, _, _), faces in zip(searches, progress.finder.search(searches), strict=True):
        for face in faces:
            begun = [p.placements[frame - p.start :][:1] for p in paths]
            if not is_new(face.placement, [place for one in begun for place in one]):
                continue  # an earlier search of these found it
            if track := _nearest([t for at, t in lost if at == frame], face.placement, JUMP):
                lost.remove((frame, track))
                track.face = face
            else:
                track = Track(
                    face, _fitness(face, progress.finder) if progress.cuts[frame] else 0.0
                )
            _restart(progress, track, frame)
            paths.append(_carry(progress, track, frame, [face.placement]))
    return paths


def _carry(progress: _Progress, track: Track, start: int, placements: list[Placement]) -> _Path:
    """Extend `placements` to the next cut, or to the end of the batch."""
    assert track.flow
    placement = track.face.placement
    for frame in range(start + len(placements), len(progress.cuts)):
        if progress.cuts[frame]:
            break
        placements.append(placement := track.flow.carry(placement, progress.finder.previews[frame]))
    return _Path(track, start, placements)


def _restart(progress: _Progress, track: Track, frame: int) -> None:
    layout, view = progress.finder.model.layout, progress.finder.previews[frame]
    track.flow = OpticalFlow(layout, view, track.face.placement)


def _follow(progress: _Progress, paths: list[_Path], restarts: int = RESTARTS) -> None:
    """Read every place on the paths, and add each face's sightings until it is lost."""
    spots = [Spot(*entry) for path in paths for entry in enumerate(path.placements, path.start)]

    def is_off(index: int, face: Face) -> bool:
        return face.score < LIKELY_SCORE or face.placement.distance(spots[index].placement) > MOVE

    readings, again = iter(progress.finder.align(spots, is_off)), []
    for track, start, placements in paths:
        faces, before = [next(readings) for _ in placements], track.face.placement
        for frame, (carried, seen) in enumerate(zip(placements, faces, strict=True), start):
            predicted, before = track.face.placement.inside(before).outside(carried), carried
            if not _sight(progress, track, frame, _filtered(track.face, predicted, seen), seen):
                break
            if restarts and track.face.placement.distance(carried) > SLIP:
                _restart(progress, track, frame)
                again.append(_carry(progress, track, frame + 1, []))
                break
    if again:
        _follow(progress, again, restarts - 1)


def _sight(progress: _Progress, track: Track, frame: int, face: Face, seen: Face) -> bool:
    """Move the track on to this frame, and say whether the face is still there."""
    is_there = seen.score >= LIKELY_SCORE and _width(seen, progress.finder) > PIXELS_FADE[0] - 2
    if not (is_there and is_new(face.placement, progress.placements(frame))):
        progress.lost.append((frame, track))
        return False
    step = _fitness(face, progress.finder) - track.weight
    track.face, track.weight = face, track.weight + max(-FADE_STEP, min(step, FADE_STEP))
    progress.sightings[frame].append(Sighting(track, face, track.weight))
    return True


def _filtered(last: Face, predicted: Placement, seen: Face) -> Face:
    share = READER_RATE + (predicted.distance(seen.placement) / MOVE) ** 2
    placement = predicted.toward(seen.placement, min(share, 1))
    if placement.distance(last.placement) < STILL:
        placement = last.placement
    return replace(seen, placement=placement, turn=last.turn + TURN_RATE * (seen.turn - last.turn))


def _nearest(tracks: Sequence[Track], placement: Placement, limit: float) -> Track | None:
    nearest = min(tracks, key=lambda t: placement.distance(t.face.placement), default=None)
    return nearest if nearest and placement.distance(nearest.face.placement) <= limit else None


def _fitness(face: Face, finder: Finder) -> float:
    """How well the model can edit this face, from 0 to 1."""
    ramps = (_width(face, finder), *PIXELS_FADE), (face.turn, *TURN_FADE)
    return max(0, min(1, *((value - gone) / (whole - gone) for value, gone, whole in ramps)))


def _width(face: Face, finder: Finder) -> float:
    return abs(face.placement.span) * finder.model.layout.box[2]
