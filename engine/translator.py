"""The engine's API."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from engine.arrays import Array, Picture, copy_picture, to_levels
from engine.backends import open_backend
from engine.bundle import open_bundle
from engine.editor import Editor, Job
from engine.errors import InputError, UsageError
from engine.faces.align import Aligner, Face
from engine.faces.detect import Detector, open_detector
from engine.faces.placement import Placement, shrink
from engine.faces.track import Tracker
from engine.request import Options, Request, parse_request

BATCH_PIXELS = 16_000_000  # a batch of large pictures is sent early, to bound memory
STYLE_EXAMPLE_SIDE = 1024

Locate = Callable[[Picture], list[Face]]


class Translation(NamedTuple):
    picture: Picture
    faces: int  # how many were edited
    changed: bool  # False when there was nothing to edit, and the picture is the input's copy


class Translator:
    """Redraws pictures in another domain. docs/usage.md describes every option.

    `model` is a bundled model's name or a bundle's folder.
    """

    def __init__(
        self,
        model: str | Path = "faces",
        *,
        backend: str = "auto",
        precision: str = "auto",
        face_detector: str | Path | None = None,
        batch: int = 8,
    ) -> None:
        if not isinstance(batch, int) or batch < 1:
            raise UsageError(f"batch must be a whole number, 1 or more, not {batch!r}")
        bundle = open_bundle(model)
        self.manifest, self.batch = bundle.manifest, batch
        self.backend, self._backend = open_backend(bundle, backend, precision)
        self.precision = self._backend.precision
        self._editor = Editor(self._backend, self.manifest)
        self._face_detector = face_detector
        self._closed = False
        if face_detector is not None and self.manifest.face:
            _ = self._detector  # a bad file fails now, not at the first picture

    @property
    def domains(self) -> list[str]:
        return self.manifest.domains

    def translate(self, image: ArrayLike, **options: Unpack[Options]) -> Picture:
        """One RGB picture (HWC) or a batch (NHWC), each treated alone; the same shape back."""
        images = np.asarray(image)
        batched = images.ndim == 4
        if not batched and options.get("faces") is not None:
            options["faces"] = [options["faces"]]
        request = self.prepare(**options)
        request.check_count(len(images) if batched else 1)
        results = self._run(images if batched else [images], request, temporal=False)
        pictures = [result.picture for result in results]
        return np.array(pictures, images.dtype).reshape(images.shape) if batched else pictures[0]

    def stream(
        self, frames: Iterable[ArrayLike], *, temporal: bool = True, **options: Unpack[Options]
    ) -> Iterator[Picture]:
        """Lazy, batched and in order. The frames are one clip, unless `temporal` is False."""
        return (item.picture for item in self.translations(frames, temporal=temporal, **options))

    def translations(
        self, frames: Iterable[ArrayLike], *, temporal: bool = True, **options: Unpack[Options]
    ) -> Iterator[Translation]:
        """`stream`, with what was done to each frame."""
        return self._run(frames, self.prepare(**options), temporal)

    def prepare(self, **options: Unpack[Options]) -> Request:
        """Check the options, and turn their domain and style into vectors."""
        if self._closed:
            raise UsageError("this Translator is closed")
        return parse_request(options, self.manifest, self._encode_example)

    def close(self) -> None:
        self._closed = True
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(
        self, frames: Iterable[ArrayLike], request: Request, temporal: bool
    ) -> Iterator[Translation]:
        by_face = request.region == "faces"
        for jobs in self._batches(frames, self._locator(request, temporal)):
            self._editor.edit(jobs, request)
            for job in jobs:
                changed = bool(request.strength and (job.faces or not by_face))
                yield Translation(job.picture, len(job.faces) if by_face else 0, changed)

    def _batches(self, frames: Iterable[ArrayLike], locate: Locate) -> Iterator[list[Job]]:
        jobs: list[Job] = []
        for index, frame in enumerate(frames):
            picture = copy_picture(frame)
            jobs.append(Job(index, picture, locate(picture)))
            images = sum(max(1, len(job.faces)) for job in jobs)
            if images >= self.batch or sum(job.picture.size for job in jobs) >= 3 * BATCH_PIXELS:
                yield jobs
                jobs = []
        if jobs:
            yield jobs

    def _locator(self, request: Request, temporal: bool) -> Locate:
        if request.region == "frame":
            return self._read_frame
        if request.faces is None:
            return Tracker(self._detector, self._aligner).locate if temporal else self._find_faces
        entries = iter(request.faces)

        def given(picture: Picture) -> list[Face]:
            if (entry := next(entries, None)) is None:
                raise UsageError("faces needs an entry for every picture; [] stands for none")
            return self._aligner.given(picture, entry)

        return given

    def _find_faces(self, picture: Picture) -> list[Face]:
        return self._aligner.find(picture, self._detector, known=[])

    def _read_frame(self, picture: Picture) -> list[Face]:
        """A face model takes a whole frame to be an aligned face."""
        if not self.manifest.face:
            return []
        middle = Placement.filling(picture)
        return [Face(middle, self._aligner.read(picture, middle)["present"], 1.0)]

    def _encode_example(self, picture: Picture, region: str) -> Array:
        if region == "frame":
            scale = max(STYLE_EXAMPLE_SIDE / max(picture.shape), 1 / min(picture.shape[:2]))
            return self._editor.encode_style(to_levels(shrink(picture, scale)))
        if not (faces := self._find_faces(picture)):
            raise InputError("no face was found in the style example")
        largest = max(faces, key=lambda face: abs(face.placement.span))
        return self._editor.encode_style(largest.placement.crop(picture, self.manifest.size))

    @cached_property
    def _detector(self) -> Detector:
        assert self.manifest.face
        return open_detector(self.manifest.face, self._face_detector)

    @cached_property
    def _aligner(self) -> Aligner:
        assert self.manifest.face
        return Aligner(self._backend, self.manifest.face, self.manifest.size)
