"""The engine's API."""

from collections.abc import Iterable
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from engine.backends import open_backend
from engine.bundle import open_bundle
from engine.edit.editor import Editor, frame_view
from engine.edit.pipeline import Pipeline, Translation, is_video_frame, open_canvas
from engine.edit.request import Options, Request, parse_request
from engine.errors import InputError, UsageError
from engine.faces.align import Aligner, Face
from engine.faces.detect import Detector, open_detector
from engine.faces.locate import Locator
from engine.gpu.dlpack import device_editor, on_gpu
from engine.stream import Stream
from engine.support.arrays import Array


class StreamOptions(Options, total=False):
    temporal: bool
    live: bool
    pixel_aspect: float


class Translator:
    """Redraws pictures in another domain. docs/usage.md describes every option.

    `model` is a bundled model's name or a bundle's folder. Threads can share one.
    """

    def __init__(
        self,
        model: str | Path = "faces",
        *,
        backend: str = "auto",
        precision: str = "auto",
        face_detector: str | Path | None = None,
        batch: int | None = None,
    ) -> None:
        if batch is not None and not (isinstance(batch, int) and batch >= 1):
            raise UsageError(f"batch must be a whole number, 1 or more, not {batch!r}")
        bundle = open_bundle(model)
        self.backend, self._backend = open_backend(bundle, backend, precision)
        self.manifest, self.batch = bundle.manifest, batch or self._backend.batch
        self.precision = self._backend.precision
        self._editor = Editor(self._backend, self.manifest)
        self._face_detector = face_detector
        self._closed = False
        if face_detector is not None and self.manifest.face:
            _ = self._detector  # a bad file fails now, not at the first picture

    @property
    def domains(self) -> list[str]:
        return self.manifest.domains

    def translate(self, image: Any, **options: Unpack[Options]) -> Any:
        """An RGB picture (HWC), a batch (NHWC) or a PyAV frame, each alone; the same kind back.

        `samples` puts an axis before the height, or for a PyAV frame gives a list.
        """
        is_frame = is_video_frame(image)
        images = image if is_frame or on_gpu(image) else np.asarray(image)
        batched = not is_frame and images.ndim == 4
        if not batched and options.get("faces") is not None:
            options["faces"] = [options["faces"]]
        request = self._parse(options)
        if on_gpu(image):
            return device_editor(self._backend, self.manifest, request).translate(image)
        request.check_count(len(images) if batched else 1)
        results = self._pipeline(request, temporal=False).run(images if batched else [images])
        pictures = [result.picture for result in results]
        if not batched and not request.samples:
            return pictures[0]
        if is_frame:
            return pictures
        samples = [request.samples] if request.samples else []
        shape = *images.shape[:-3], *samples, *images.shape[-3:]
        return np.array(pictures, images.dtype).reshape(shape)

    def stream(self, frames: Iterable[Any], **options: Unpack[StreamOptions]) -> Stream[Any]:
        """Lazy, batched and in order. The frames are one clip, unless `temporal` is False."""
        pipeline = self._clip_pipeline(options)
        return Stream(pipeline, frames, options, self._parse, attrgetter("picture"))

    def translations(
        self, frames: Iterable[Any], **options: Unpack[StreamOptions]
    ) -> Stream[Translation]:
        """`stream`, with what was done to each frame."""
        pipeline = self._clip_pipeline(options)
        return Stream(pipeline, frames, options, self._parse, lambda translation: translation)

    def find_faces(self, image: Any) -> list[Face]:
        """The faces that an edit would find, from left to right."""
        if not self.manifest.face:
            raise UsageError("this is not a face model")
        faces = self._aligner.find(open_canvas(image), self._detector)
        return sorted(faces, key=lambda face: face.placement.centre.real)

    def prepare(self, **options: Unpack[Options]) -> Request:
        """Check the options, and turn their domain and style into vectors."""
        return self._parse(options)

    def close(self) -> None:
        self._closed = True
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _parse(self, options: Options) -> Request:
        if self._closed:
            raise UsageError("this Translator is closed")
        return parse_request(options, self.manifest, self._encode_example)

    def _clip_pipeline(self, options: StreamOptions) -> Pipeline:
        """Takes the options that only a stream has out of `options`."""
        temporal, live = options.pop("temporal", True), options.pop("live", False)
        aspect = options.pop("pixel_aspect", None) or 1.0
        if not 0.1 <= aspect <= 10:
            raise UsageError(f"pixel_aspect must be from 0.1 to 10, not {aspect}")
        return self._pipeline(self._parse(options), temporal, live, float(aspect))

    def _pipeline(
        self, request: Request, temporal: bool, live: bool = False, pixel_aspect: float = 1.0
    ) -> Pipeline:
        locator = None
        if request.region == "faces":
            locator = Locator(self._aligner, lambda: self._detector, request, temporal)
        batch, lanes = (1, 1) if live else (self.batch, self._backend.lanes)
        on_device = partial(device_editor, self._backend, self.manifest)
        return Pipeline(
            self._editor, on_device, locator, request, batch, lanes, temporal, pixel_aspect
        )

    def _encode_example(self, image: object, region: str, max_size: int) -> Array:
        canvas = open_canvas(image)
        if region == "frame":
            return self._editor.encode_style(frame_view(canvas, max_size)[1])
        if not (faces := self._aligner.find(canvas, self._detector)):
            raise InputError("no face was found in the style example")
        largest = max(faces, key=lambda face: abs(face.placement.span))
        return self._editor.encode_style(largest.placement.crop(canvas, self.manifest.size))

    @cached_property
    def _detector(self) -> Detector:
        assert self.manifest.face
        return open_detector(self.manifest.face, self._face_detector)

    @cached_property
    def _aligner(self) -> Aligner:
        assert self.manifest.face
        return Aligner(self._backend, self.manifest.face, self.manifest.size)
