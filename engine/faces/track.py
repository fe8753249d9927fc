"""Follows faces from frame to frame, so that an edit neither drops out nor trembles."""

import cv2
import numpy as np

from engine.arrays import Array, Picture, to_levels
from engine.faces.align import LIKELY_SCORE, Aligner, Face, is_new
from engine.faces.detect import Detector

DETECT_EVERY = 8  # frames, while some face is being followed
CUT_LEVELS = 12  # the mean change of a thumbnail's pixels that marks another scene
JITTER = 0.02  # crop sides: smaller moves are mostly noise, larger ones are followed at once
READING_RATE = 0.25


class Tracker:
    def __init__(self, detector: Detector, aligner: Aligner) -> None:
        self._detector, self._aligner = detector, aligner
        self._faces: list[Face] = []
        self._scene: tuple[tuple[int, ...], Array] | None = None
        self._age = 0  # frames since the last detection

    def locate(self, picture: Picture) -> list[Face]:
        earlier = [] if self._is_cut(picture) else self._faces
        faces: list[Face] = []
        for last in earlier:
            seen = self._aligner.align(picture, last.placement, looks=2)
            if seen.score >= LIKELY_SCORE and is_new(seen.placement, faces):
                faces.append(_steadied(last, seen))
        self._age += 1
        if not faces or len(faces) < len(earlier) or self._age >= DETECT_EVERY:
            faces += self._aligner.find(picture, self._detector, faces)
            self._age = 0
        self._faces = faces
        return faces

    def _is_cut(self, picture: Picture) -> bool:
        stride = max(1, min(picture.shape[:2]) // 64)
        sampled = to_levels(picture[::stride, ::stride]).astype(np.float32)
        thumbnail = cv2.resize(sampled, (16, 16), interpolation=cv2.INTER_AREA)
        last, self._scene = self._scene, (picture.shape, thumbnail)
        if last is None or last[0] != picture.shape:
            return True
        return bool(np.abs(thumbnail - last[1]).mean() > CUT_LEVELS)


def _steadied(last: Face, seen: Face) -> Face:
    share = float(np.clip(last.placement.distance(seen.placement) / JITTER, 0.2, 1))
    reading = last.reading + READING_RATE * (seen.reading - last.reading)
    return Face(last.placement.toward(seen.placement, share), reading, seen.score)
