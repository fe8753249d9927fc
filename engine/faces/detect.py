"""Face detectors. They propose; the model's reader then aligns each proposal or rejects it."""

import cmath
import logging
from abc import ABC, abstractmethod
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import cv2
import numpy as np

from engine.bundle import FaceLayout
from engine.canvas import Canvas
from engine.errors import InputError
from engine.faces.placement import CENTRE, Placement
from engine.support.arrays import Array, Picture
from engine.support.hub import DownloadError, fetch

log = logging.getLogger(__name__)

YUNET = (
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
MIN_FACE_PIXELS = 24
CONFIDENT_VOTES = 12  # with fewer, the cascade sees faces in bark and badges
TILT_RADIANS, TILT_SIDE = 0.45, 256

Part = tuple[float, float, float, float]  # left, top, right, bottom, in fractions of the picture
EVERYWHERE = 0.0, 0.0, 1.0, 1.0
GLANCE_AREA = 0.25  # a search of a part costs no more than this share of a full one


class Proposal(NamedTuple):
    placement: Placement
    confident: bool  # if not, the reader has to be very sure


class Detector(ABC):
    search_side: int  # larger pictures are searched at this long side

    def __init__(self, layout: FaceLayout) -> None:
        self.layout = layout
        self._lock = Lock()  # OpenCV's detectors keep state between calls

    def detect(self, canvas: Canvas, part: Part = EVERYWHERE) -> list[Proposal]:
        height, width = canvas.shape
        scale = min(1, self.search_side / max(height, width))
        if part != EVERYWHERE:  # a glance, which misses small faces in a large part
            area = (part[2] - part[0]) * (part[3] - part[1])
            scale = min(scale, self.search_side / max(height, width) * (GLANCE_AREA / area) ** 0.5)
        if scale * min(height, width) < MIN_FACE_PIXELS:
            return []
        small = _eight_bit(canvas.resized((round(scale * width), round(scale * height))))
        left, top, right, bottom = np.rint(np.multiply(part, small.shape[1::-1] * 2)).astype(int)
        return [
            Proposal(Placement((p.centre + complex(left, top)) / scale, p.span / scale), confident)
            for p, confident in self._locked_search(small[top:bottom, left:right])
        ]

    def long_shots(self, canvas: Canvas) -> list[Proposal]:
        """More proposals, for a picture in which `detect` led to no face."""
        return []

    def _locked_search(self, picture: Picture) -> list[Proposal]:
        with self._lock:
            return self._search(picture) if min(picture.shape[:2]) >= MIN_FACE_PIXELS else []

    @abstractmethod
    def _search(self, picture: Picture) -> list[Proposal]: ...


class YuNet(Detector):
    search_side = 1280
    largest_face = 300  # that it was trained on

    def __init__(self, layout: FaceLayout, path: Path) -> None:
        super().__init__(layout)
        if not path.is_file():
            raise InputError(f"face detector {path}: no such file")
        try:
            weights = np.fromfile(path, np.uint8)
            self._network = cv2.FaceDetectorYN.create(
                "onnx", weights, np.empty(0, np.uint8), (32, 32), score_threshold=0.75
            )
            self._network.detect(np.zeros((32, 32, 3), np.uint8))
        except cv2.error as error:
            raise InputError(f"face detector {path} is not a YuNet ONNX file") from error

    def _search(self, picture: Picture) -> list[Proposal]:
        self._network.setInputSize(picture.shape[1::-1])
        _, rows = self._network.detect(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        found = [
            Proposal(Placement.from_landmarks(row[4:14].reshape(5, 2), self.layout), True)
            for row in ([] if rows is None else rows)
            if row[3] >= MIN_FACE_PIXELS
        ]
        if min(picture.shape[:2]) > 2 * self.largest_face:
            scale = self.largest_face / max(picture.shape)
            small = cv2.resize(picture, None, None, scale, scale, cv2.INTER_AREA)
            found += [
                Proposal(Placement(face.centre / scale, face.span / scale), True)
                for face, _ in self._search(small)
            ]
        return found


class Cascade(Detector):
    search_side = 800

    def __init__(self, layout: FaceLayout) -> None:
        super().__init__(layout)
        folder = Path(cv2.data.haarcascades)  # type: ignore[attr-defined]
        self._cascade = cv2.CascadeClassifier(str(folder / "haarcascade_frontalface_alt2.xml"))

    def long_shots(self, canvas: Canvas) -> list[Proposal]:
        """The cascade misses tilted heads, and turned ones even in a plain portrait."""
        if min(canvas.shape) < MIN_FACE_PIXELS:
            return []
        whole = Placement.filling(canvas.shape)
        found = [whole]
        for angle in (-TILT_RADIANS, TILT_RADIANS):
            view = Placement(whole.centre, cmath.rect(max(canvas.shape), angle))
            step, middle = view.span / TILT_SIDE, (TILT_SIDE - 1) * CENTRE
            for face, _ in self._locked_search(_eight_bit(view.crop(canvas, TILT_SIDE))):
                found.append(
                    Placement(view.centre + step * (face.centre - middle), step * face.span)
                )
        return [
            Proposal(face, False)
            for face in found
            if abs(face.span) * self.layout.box[2] >= MIN_FACE_PIXELS
        ]

    def _search(self, picture: Picture) -> list[Proposal]:
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        smallest = (MIN_FACE_PIXELS, MIN_FACE_PIXELS)
        boxes, votes = self._cascade.detectMultiScale2(grey, 1.1, minNeighbors=2, minSize=smallest)
        # Its threads report boxes in any order, and results must not depend on that.
        ranked = sorted(zip(votes, map(tuple, boxes), strict=True), reverse=True)
        return [
            Proposal(Placement.from_box(np.array(box), self.layout), count >= CONFIDENT_VOTES)
            for count, box in ranked
        ]


def _eight_bit(view: Array) -> Picture:
    return np.ascontiguousarray(view, np.uint8)


def open_detector(layout: FaceLayout, choice: str | Path | None) -> Detector:
    """`choice` is a YuNet file, "cascade", or None for YuNet where it can be had."""
    if choice == "cascade":
        return Cascade(layout)
    try:
        return YuNet(layout, fetch(*YUNET) if choice is None else Path(choice))
    except DownloadError as error:
        log.warning("YuNet cannot be had (%s): finding faces with OpenCV's frontal cascade", error)
        return Cascade(layout)
