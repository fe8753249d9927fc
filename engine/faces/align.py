"""Aligns rough placements with the model's reader, which also reads each face's attributes."""

from dataclasses import dataclass

import numpy as np

from engine.backends.base import Backend
from engine.bundle import FaceLayout
from engine.bundle.tasks import Task
from engine.canvas import Canvas
from engine.errors import UsageError
from engine.faces.detect import EVERYWHERE, Detector, Part, Proposal
from engine.faces.placement import Placement
from engine.support.arrays import Array

LOOKS = 3
LIKELY_SCORE, SURE_SCORE = 0.5, 0.99
SURE_DRIFT = 0.15  # crop sides: with no face to hold it, alignment wanders
SAME_FACE = 0.2  # crop sides


@dataclass(frozen=True)
class Face:
    placement: Placement
    reading: Array  # the probability of each domain
    score: float  # that it is a face at all
    turn: float  # how far the nose is off the face's middle, over the eyes' height above the mouth


class Aligner:
    def __init__(self, backend: Backend, layout: FaceLayout, size: int) -> None:
        self._backend, self.layout, self.size = backend, layout, size

    def look(self, crop: Array, placement: Placement) -> Face:
        """The face in a crop that was taken at `placement`, and where it really lies."""
        seen = self._backend.run(Task.READ, {"image": crop[None]})
        pose, score = seen["pose"][0], float(seen["face"][0, 0])
        return Face(placement.corrected(pose), seen["present"][0], score, float(pose[4]))

    def align(self, canvas: Canvas, placement: Placement, looks: int = LOOKS) -> Face:
        """Each look starts from the last one's correction, and so sees a better crop."""
        for _ in range(looks):
            face = self.look(placement.crop(canvas, self.size), placement)
            placement = face.placement
        return face

    def find(self, canvas: Canvas, detector: Detector) -> list[Face]:
        return self.find_more(canvas, detector, [], EVERYWHERE)

    def find_more(
        self, canvas: Canvas, detector: Detector, known: list[Face], part: Part
    ) -> list[Face]:
        """The detector's proposals that are faces and not yet `known`, each once."""
        faces = list(known)
        self._confirm(canvas, detector.detect(canvas, part), faces)
        if not faces and part == EVERYWHERE:
            self._confirm(canvas, detector.long_shots(canvas), faces)
        return faces[len(known) :]

    def given(self, canvas: Canvas, faces: object) -> list[Face]:
        """The caller's own faces: boxes are aligned, and landmarks are taken as they are."""
        found = []
        for placement, rough in given_placements(faces, canvas.shape, self.layout):
            face = self.align(canvas, placement, LOOKS if rough else 1)
            found.append(Face(face.placement if rough else placement, face.reading, 1.0, face.turn))
        return found

    def _confirm(self, canvas: Canvas, proposals: list[Proposal], faces: list[Face]) -> None:
        for proposal in proposals:
            if is_new(proposal.placement, faces):
                face = self.align(canvas, proposal.placement)
                if _bears_out(face, proposal) and is_new(face.placement, faces):
                    faces.append(face)


def given_placements(
    faces: object, shape: tuple[int, ...], layout: FaceLayout
) -> list[tuple[Placement, bool]]:
    """Each with whether it came from a box, and so has yet to be aligned."""
    try:
        marks = np.array(faces, dtype=float)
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
    are_boxes, limits = marks.ndim == 2, np.array(shape[1::-1])
    for mark in marks:
        low, extent = (mark[:2], mark[2:]) if are_boxes else (mark.min(0), np.ptp(mark, axis=0))
        if ((extent < 2) | (extent > 4 * limits) | (low >= limits) | (low + extent <= 0)).any():
            raise UsageError(f"the face {mark.tolist()} is empty or lies outside the picture")
    place = Placement.from_box if are_boxes else Placement.from_landmarks
    return [(place(mark, layout), are_boxes) for mark in marks]


def _bears_out(face: Face, proposal: Proposal) -> bool:
    if proposal.confident:
        return face.score >= LIKELY_SCORE
    return face.score >= SURE_SCORE and face.placement.distance(proposal.placement) <= SURE_DRIFT


def is_new(placement: Placement, faces: list[Face]) -> bool:
    return all(placement.distance(face.placement) > SAME_FACE for face in faces)
