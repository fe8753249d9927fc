"""Aligns rough placements with the model's reader, which also reads each face's attributes."""

from dataclasses import dataclass

import numpy as np

from engine.arrays import Array, Arrays, Picture
from engine.backends.base import Backend, Task
from engine.bundle import FaceLayout
from engine.errors import UsageError
from engine.faces.detect import Detector, Proposal
from engine.faces.placement import Placement

LIKELY_SCORE, SURE_SCORE = 0.5, 0.9995
SURE_DRIFT = 0.15  # crop sides: with no face to hold it, alignment wanders
SAME_FACE = 0.2  # crop sides


@dataclass(frozen=True)
class Face:
    placement: Placement
    reading: Array  # the probability of each domain
    score: float  # that it is a face at all


class Aligner:
    def __init__(self, backend: Backend, layout: FaceLayout, size: int) -> None:
        self._backend, self._layout, self._size = backend, layout, size

    def read(self, picture: Picture, placement: Placement) -> Arrays:
        crop = placement.crop(picture, self._size)
        outputs = self._backend.run(Task.READ, {"image": crop[None]})
        return {name: batch[0] for name, batch in outputs.items()}

    def align(self, picture: Picture, placement: Placement, looks: int = 3) -> Face:
        """Each look starts from the last one's correction, and so sees a better crop."""
        for _ in range(looks):
            reading = self.read(picture, placement)
            placement = placement.corrected(reading["pose"])
        return Face(placement, reading["present"], float(reading["face"][0]))

    def find(self, picture: Picture, detector: Detector, known: list[Face]) -> list[Face]:
        """The detector's proposals that are faces and not yet `known`, each once."""
        faces = list(known)
        for search in (detector.detect, detector.long_shots):
            for proposal in search(picture):
                if is_new(proposal.placement, faces):
                    face = self.align(picture, proposal.placement)
                    if _bears_out(face, proposal) and is_new(face.placement, faces):
                        faces.append(face)
            if faces:
                break
        return faces[len(known) :]

    def given(self, picture: Picture, faces: object) -> list[Face]:
        """The caller's own faces: boxes are aligned, and landmarks are taken as they are."""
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
        return [self._given_face(picture, mark) for mark in marks]

    def _given_face(self, picture: Picture, mark: Array) -> Face:
        is_box = mark.ndim == 1
        low, extent = (mark[:2], mark[2:]) if is_box else (mark.min(axis=0), np.ptp(mark, axis=0))
        limits = np.array(picture.shape[1::-1])
        if ((extent < 2) | (extent > 4 * limits) | (low >= limits) | (low + extent <= 0)).any():
            raise UsageError(f"the face {mark.tolist()} is empty or lies outside the picture")
        if is_box:
            return self.align(picture, Placement.from_box(mark, self._layout))
        placement = Placement.from_landmarks(mark, self._layout)
        return Face(placement, self.read(picture, placement)["present"], 1.0)


def _bears_out(face: Face, proposal: Proposal) -> bool:
    if proposal.confident:
        return face.score >= LIKELY_SCORE
    return face.score >= SURE_SCORE and face.placement.distance(proposal.placement) <= SURE_DRIFT


def is_new(placement: Placement, faces: list[Face]) -> bool:
    return all(placement.distance(face.placement) > SAME_FACE for face in faces)
