"""Finds and aligns the faces in one batch of pictures, with one reader call for each look."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.bundle import FaceLayout, Recognition
from engine.faces.detect import EVERYWHERE, PREVIEW_SIDE, Detector, Part, Proposal
from engine.faces.given import Given
from engine.faces.placement import Placement
from engine.faces.schedule import CELLS
from engine.pixels.opencv.sample import Sampler
from engine.pixels.protocol import Batch, Tensor
from engine.support.arrays import MAX_SIDE, Array, Arrays
from engine.support.stopwatch import Stopwatch
from engine.support.threads import Workers

LOOKS = 3
LIKELY_SCORE, SURE_SCORE = 0.5, 0.99
SURE_DRIFT = 0.15  # crop sides: with no face to hold it, alignment wanders
SAME_FACE = 0.2  # crop sides
BACKDROP_REACH = 1.25  # crop sides, which clears most hair


@dataclass(frozen=True)
class Face:
    placement: Placement
    reading: Array  # the probability of each domain
    score: float  # that it is a face at all
    turn: float  # how far the nose is off the face's middle, over the eyes' height above the mouth
    layout: FaceLayout = field(repr=False)
    id: int = 0  # from 1: of its track in a clip, and from the left in a lone picture
    edited: bool = False

    @property
    def box(self) -> Array:
        """x, y, width and height, in the pixels of the picture as it is shown."""
        return self.placement.box(self.layout)

    @property
    def landmarks(self) -> Array:
        """(5, 2): where the alignment puts the eyes, the nose and the corners of the mouth."""
        return self.placement.landmarks(self.layout)


class FaceModel(NamedTuple):
    layout: FaceLayout
    size: int  # of a crop
    read: Callable[[Tensor], Arrays]  # the reader, from a device's images to the host's arrays
    detector: Callable[[], Detector]  # which may have to be downloaded first
    recognition: Recognition | None
    recognise: Callable[[Tensor], Array]  # the recogniser, likewise


class Spot(NamedTuple):
    frame: int
    placement: Placement


class Search(NamedTuple):
    frame: int
    part: Part = EVERYWHERE
    known: Sequence[Placement] = ()


@dataclass
class Finder:
    model: FaceModel
    batch: Batch
    rows: Sequence[int]  # where each frame is in the batch
    workers: Workers
    stopwatch: Stopwatch
    is_clip: bool = False

    @cached_property
    def previews(self) -> list[Sampler]:
        """Detection and optical flow run on the host, whatever device the pictures are on."""
        side = PREVIEW_SIDE if self.is_clip else MAX_SIDE
        with self.stopwatch.stage("transfer"):
            return list(map(Sampler, self.batch.previews(self.rows, side)))

    @cached_property
    def thumbnails(self) -> list[Array]:
        return [view.thumbnail(CELLS).astype(np.float32) for view in self.previews]

    def look(self, spots: Sequence[Spot]) -> list[Face]:
        """The face that is seen at each spot, and where it really lies."""
        if not spots:
            return []
        size = self.model.size
        with self.stopwatch.stage("crop"):
            matrices = [spot.placement.matrix(size) for spot in spots]
            crops = self.batch.crop([self.rows[s.frame] for s in spots], matrices, (size, size))
        seen = self.model.read(crops)
        outputs = seen["pose"].tolist(), seen["present"].copy(), seen["face"][:, 0].tolist()
        return [
            Face(spot.placement.corrected(pose), reading, score, pose[4], self.model.layout)
            for spot, pose, reading, score in zip(spots, *outputs, strict=True)
        ]

    def embeddings(self, spots: Sequence[Spot]) -> list[Array]:
        """Who is at each spot, as a unit vector."""
        if not (spots and self.model.recognition):
            return []
        view = self.model.recognition.view
        with self.stopwatch.stage("crop"):
            matrices = [spot.placement.view_matrix(view) for spot in spots]
            crops = self.batch.crop([self.rows[s.frame] for s in spots], matrices, view.size)
        return list(self.model.recognise(crops))

    def backdrop(self, spot: Spot) -> Array:
        """The mean colours of a few patches above a head and beside it."""
        around = replace(spot.placement, span=BACKDROP_REACH * spot.placement.span)
        crop = self.previews[spot.frame].crop(around.matrix(33), (33, 18))
        cells = crop.reshape(6, 3, 11, 3, 3).mean((1, 3))
        return np.concatenate([cells[0, ::2], cells[2::3, 0], cells[2::3, -1]])

    def align(
        self, spots: Sequence[Spot], needs_more: Callable[[int, Face], bool] = lambda *_: True
    ) -> list[Face]:
        """A further look starts from the last one's correction, and so sees a better crop."""
        faces = self.look(spots)
        rough = [index for index, face in enumerate(faces) if needs_more(index, face)]
        for _ in range(LOOKS - 1):
            better = self.look([Spot(spots[i].frame, faces[i].placement) for i in rough])
            for index, face in zip(rough, better, strict=True):
                faces[index] = face
        return faces

    def given(self, frames: Sequence[Given]) -> list[list[Face]]:
        """The caller's own faces: boxes are aligned, and landmarks are taken as they are."""
        spots = [Spot(frame, place) for frame, given in enumerate(frames) for place, _ in given]
        are_boxes = [is_box for given in frames for _, is_box in given]
        faces, found = self.align(spots, lambda i, _: are_boxes[i]), [list[Face]() for _ in frames]
        for (frame, placement), is_box, face in zip(spots, are_boxes, faces, strict=True):
            placement = face.placement if is_box else placement
            found[frame].append(replace(face, placement=placement, score=1.0))
        return found

    def search(self, searches: Sequence[Search]) -> list[list[Face]]:
        """For each search, the faces that are not known yet. The searches run side by side."""
        if not searches:
            return []
        detector, previews = self.model.detector(), self.previews

        def propose(search: Search) -> list[Proposal]:
            proposals = detector.detect(previews[search.frame], search.part)
            if not self.is_clip:
                return proposals + detector.small_faces(previews[search.frame])
            # Glances are many, and would in the end find a face in any print on a shirt.
            is_glance = search.part != EVERYWHERE and search.known
            return [proposal for proposal in proposals if proposal.confident or not is_glance]

        found = self._confirm(searches, propose)
        empty = [
            index
            for index, search in enumerate(searches)
            if search.part == EVERYWHERE and not search.known and not found[index]
        ]
        again = [searches[index] for index in empty]
        more = self._confirm(again, lambda search: detector.long_shots(previews[search.frame]))
        for index, faces in zip(empty, more, strict=True):
            found[index] = faces
        return found

    def _confirm(
        self, searches: Sequence[Search], propose: Callable[[Search], list[Proposal]]
    ) -> list[list[Face]]:
        with self.stopwatch.stage("detect"):
            proposed = self.workers.map(propose, searches)
        candidates = [
            (index, proposal)
            for index, proposals in enumerate(proposed)
            for proposal in proposals
            if is_new(proposal.placement, searches[index].known)
        ]
        faces = self.align([Spot(searches[index].frame, p.placement) for index, p in candidates])
        real = [(i, f, p) for (i, p), f in zip(candidates, faces, strict=True) if _bears_out(f, p)]
        faces = self._right_way_up([(searches[index].frame, f, p) for index, f, p in real])
        found = [list[Face]() for _ in searches]
        for (index, _, _), face in zip(real, faces, strict=True):
            if is_new(
                face.placement, [*searches[index].known, *(f.placement for f in found[index])]
            ):
                found[index].append(face)
        return found

    def _right_way_up(self, faces: list[tuple[int, Face, Proposal]]) -> list[Face]:
        """The reader also accepts a face on its side or upside down. Each comes with its frame."""
        detector, results = self.model.detector(), [face for _, face, _ in faces]
        with self.stopwatch.stage("detect"):
            spots = {
                index: Spot(frame, turned)
                for index, (frame, face, proposal) in enumerate(faces)
                if proposal.support < detector.upright_support
                and (turned := detector.turned(self.previews[frame], face.placement))
            }
        for index, rival in zip(spots, self.align(list(spots.values())), strict=True):
            results[index] = max(results[index], rival, key=lambda face: face.score)
        return results


def _bears_out(face: Face, proposal: Proposal) -> bool:
    if proposal.confident:
        return face.score >= LIKELY_SCORE
    return face.score >= SURE_SCORE and face.placement.distance(proposal.placement) <= SURE_DRIFT


def from_the_left(faces: Iterable[Face]) -> list[Face]:
    """Numbered in that order."""
    ordered = sorted(faces, key=lambda face: face.placement.centre.real)
    return [replace(face, id=number) for number, face in enumerate(ordered, 1)]


def is_new(placement: Placement, known: Sequence[Placement]) -> bool:
    return all(placement.distance(other) > SAME_FACE for other in known)
