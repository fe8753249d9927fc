"""Face detectors. They propose; the model's reader then aligns each proposal or rejects it."""

import cmath
import logging
import math
from abc import ABC, abstractmethod
from itertools import product
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any, NamedTuple

import cv2
import numpy as np

from engine.bundle import FaceLayout
from engine.errors import BackendError, InputError
from engine.faces.placement import CENTRE, Placement
from engine.pixels.geometry import scaled, shift, stretch
from engine.pixels.opencv.sample import Sampler
from engine.support.arrays import Array, Rgb
from engine.support.hub import DownloadError, fetch

log = logging.getLogger(__name__)

YUNET = (
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
MIN_FACE_PIXELS = 24
PREVIEW_SIDE = 1280  # a clip's frames are searched at no more than this
TILE_SIDE, TURN_SIDE = 1280, 96
CONFIDENT_VOTES = 12  # with fewer, the cascade sees faces in bark and badges
_LOG_LEVEL = Lock()
TILT_RADIANS, TILT_SIDE = 0.45, 256

Part = tuple[float, float, float, float]  # left, top, right, bottom, in fractions of the picture
EVERYWHERE = 0.0, 0.0, 1.0, 1.0
GLANCE_AREA = 0.25  # a search of a part costs no more than this share of a full one


class Proposal(NamedTuple):
    placement: Placement
    confident: bool  # if not, the reader has to be very sure
    support: float = 0.0  # the detector's own score, or its votes

    def mapped(self, pixel: Placement) -> "Proposal":
        """From a part of a picture, whose first pixel lies at `pixel`, to the picture."""
        return self._replace(placement=self.placement.outside(pixel))


class Detector(ABC):
    search_side: int  # larger pictures are searched at this long side
    upright_support: float  # which a face on its side or upside down hardly ever gets
    glance_shrink = 1.0  # a glance is repeated, so it can risk showing the detector smaller faces

    def __init__(self, layout: FaceLayout) -> None:
        self.layout = layout
        # OpenCV's detectors keep state between calls, so each search under way has its own.
        self._idle: SimpleQueue[Any] = SimpleQueue()
        self._idle.put(self._open())

    def detect(self, view: Sampler, part: Part = EVERYWHERE) -> list[Proposal]:
        scale, smallest = min(1, self.search_side / max(view.size)), float(MIN_FACE_PIXELS)
        if part != EVERYWHERE:  # a glance, which misses small faces in a large part
            area = (part[2] - part[0]) * (part[3] - part[1])
            scale = min(scale, self.search_side / max(view.size) * (GLANCE_AREA / area) ** 0.5)
            scale, smallest = self.glance_shrink * scale, self.glance_shrink * smallest
        size = scaled(view.size, scale)
        left, top, right, bottom = np.rint(np.multiply(part, size * 2)).astype(int).tolist()
        if min(right - left, bottom - top) < smallest:
            return []
        matrix = stretch(size, view.size) @ shift(left, top)
        corner, image = complex(*matrix[:2, 2]), view.crop(matrix, (right - left, bottom - top))
        return [
            proposal.mapped(Placement(corner, 1 / scale))
            for proposal in self._search(image, smallest)
        ]

    def turned(self, view: Sampler, placement: Placement) -> Placement | None:
        """Where the face lies, if it looks more like one after a quarter turn or a half."""
        x, y, width, height = self.layout.box
        middle = placement.centre + placement.span * (
            complex(x + width / 2, y + height / 2) - CENTRE
        )
        supported: list[tuple[float, Placement | None]] = [(0, None)]
        for turn in (1, 1j, -1, -1j):
            for found in self._search_within(
                view, Placement(middle, 1.2 * turn * placement.span), TURN_SIDE
            ):
                if abs(found.placement.centre - middle) < abs(placement.span) / 3:
                    supported.append((found.support, None if turn == 1 else found.placement))
        return max(supported, key=lambda pair: pair[0])[1]

    def small_faces(self, view: Sampler) -> list[Proposal]:
        """More proposals, for faces that `detect` has shrunk too far to see."""
        return []

    def long_shots(self, view: Sampler) -> list[Proposal]:
        """More proposals, for a picture in which `detect` led to no face."""
        return []

    def _search_within(self, view: Sampler, square: Placement, side: int) -> list[Proposal]:
        matrix = square.matrix(side)
        pixel = Placement(complex(*matrix[:2, 2]), square.span / side)
        return [found.mapped(pixel) for found in self._search(view.crop(matrix, (side, side)))]

    def _search(self, image: Array, smallest: float = MIN_FACE_PIXELS) -> list[Proposal]:
        try:
            model = self._idle.get_nowait()
        except Empty:
            model = self._open()
        try:
            return self._propose(model, np.ascontiguousarray(image, np.uint8), smallest)
        finally:
            self._idle.put(model)

    @abstractmethod
    def _open(self) -> Any: ...

    @abstractmethod
    def _propose(self, model: Any, picture: Rgb, smallest: float) -> list[Proposal]: ...


class YuNet(Detector):
    search_side, glance_shrink = PREVIEW_SIDE, 0.75
    upright_support = 0.915
    largest_face = 300  # that it was trained on

    def __init__(self, layout: FaceLayout, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"face detector {path}: no such file")
        self._weights = np.fromfile(path, np.uint8)
        try:
            super().__init__(layout)
            self._search(np.zeros((32, 32, 3), np.uint8))
        except cv2.error as error:
            raise InputError(f"face detector {path} is not a YuNet ONNX file") from error

    def small_faces(self, view: Sampler) -> list[Proposal]:
        """In tiles at full size, which overlap by more than such a face's height."""
        if (shrink := max(view.size) / self.search_side) <= 1:
            return []
        largest, proposals = 1.5 * MIN_FACE_PIXELS * shrink, []
        for (left, width), (top, height) in product(*(_tiles(side, largest) for side in view.size)):
            image = view.crop(shift(left, top), (width, height))
            proposals += [
                proposal.mapped(Placement(complex(left, top), 1))
                for proposal in self._search(image)
                if abs(proposal.placement.span) * self.layout.box[3] < largest
            ]
        return proposals

    def _open(self) -> Any:
        config, logs = np.empty(0, np.uint8), cv2.utils.logging
        with _LOG_LEVEL:  # OpenCV 5 warns of a setting that it makes itself
            level = logs.setLogLevel(logs.LOG_LEVEL_ERROR)
            try:
                return cv2.FaceDetectorYN.create("onnx", self._weights, config, (32, 32), 0.75)
            finally:
                logs.setLogLevel(level)

    def _propose(self, model: Any, picture: Rgb, smallest: float) -> list[Proposal]:
        model.setInputSize(picture.shape[1::-1])
        _, rows = model.detect(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        found = [
            Proposal(Placement.from_landmarks(row[4:14].reshape(5, 2), self.layout), True, row[14])
            for row in ([] if rows is None else rows)
            if row[3] >= smallest
        ]
        if min(picture.shape[:2]) > 2 * self.largest_face:
            scale = self.largest_face / max(picture.shape)
            small = cv2.resize(picture, None, None, scale, scale, cv2.INTER_AREA)
            found += [
                proposal.mapped(Placement(0, 1 / scale))
                for proposal in self._propose(model, small, smallest)
            ]
        return found


class Cascade(Detector):
    search_side, upright_support = 800, CONFIDENT_VOTES

    def long_shots(self, view: Sampler) -> list[Proposal]:
        """The cascade misses tilted heads, and turned ones even in a plain portrait."""
        if min(view.size) < MIN_FACE_PIXELS:
            return []
        whole = Placement.filling(view.size)
        found = [whole]
        for angle in (-TILT_RADIANS, TILT_RADIANS):
            tilted = Placement(whole.centre, cmath.rect(max(view.size), angle))
            found += [face.placement for face in self._search_within(view, tilted, TILT_SIDE)]
        return [
            Proposal(face, False)
            for face in found
            if abs(face.span) * self.layout.box[2] >= MIN_FACE_PIXELS
        ]

    def _open(self) -> Any:
        if not hasattr(cv2, "CascadeClassifier"):
            raise BackendError(
                "this OpenCV has no face cascade: give a YuNet file as the face detector, or keep"
                " only opencv-contrib-python-headless installed"
            )
        folder = Path(cv2.data.haarcascades)  # type: ignore[attr-defined]
        return cv2.CascadeClassifier(str(folder / "haarcascade_frontalface_alt2.xml"))

    def _propose(self, model: Any, picture: Rgb, smallest: float) -> list[Proposal]:
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        least = (round(smallest),) * 2
        boxes, votes = model.detectMultiScale2(grey, 1.1, minNeighbors=2, minSize=least)
        # Its threads report boxes in any order, and results must not depend on that.
        ranked = sorted(zip(votes, map(tuple, boxes), strict=True), reverse=True)
        return [
            Proposal(
                Placement.from_box(np.array(box), self.layout), count >= CONFIDENT_VOTES, count
            )
            for count, box in ranked
        ]


def _tiles(length: int, overlap: float) -> list[tuple[int, int]]:
    """The start and the length of each along one axis."""
    count = max(1, math.ceil((length - overlap) / (max(TILE_SIDE, 2 * overlap) - overlap)))
    side = min(length, math.ceil((length + (count - 1) * overlap) / count))
    return [(round(start), side) for start in np.linspace(0, length - side, count)]


def open_detector(layout: FaceLayout, choice: str | Path | None) -> Detector:
    """`choice` is a YuNet file, "cascade", or None for YuNet where it can be had."""
    if choice == "cascade":
        return Cascade(layout)
    try:
        return YuNet(layout, fetch(*YUNET) if choice is None else Path(choice))
    except DownloadError as error:
        log.warning("YuNet cannot be had (%s): finding faces with OpenCV's frontal cascade", error)
        return Cascade(layout)
