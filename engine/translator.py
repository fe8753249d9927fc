"""The engine's API."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from numbers import Real
from operator import attrgetter
from pathlib import Path
from threading import Lock
from typing import Any, Self, Unpack

import numpy as np

from engine.backends import open_backend
from engine.backends.base import Backend
from engine.bundle import Bundle, open_bundle
from engine.edit.editor import Editor, working_size
from engine.edit.intake import as_array, is_video_frame, open_picture, open_pixels, stacked
from engine.edit.networks import Networks
from engine.edit.pipeline import Pipeline, Reading
from engine.edit.request import MAX_SIZES, Encoders, Options, Request, parse_request, whole_number
from engine.edit.span import Span
from engine.edit.translation import Translation
from engine.errors import InputError, UsageError
from engine.faces.choose import Person, person_in
from engine.faces.detect import Detector, open_detector
from engine.faces.finder import Face, FaceModel, Finder, Search, from_the_left
from engine.faces.tone import normalise
from engine.pixels.picture import Surface
from engine.pixels.protocol import Batch
from engine.stream import Stream
from engine.support.arrays import Array
from engine.support.stopwatch import Stopwatch
from engine.support.threads import Workers

__all__ = ["Face", "Span", "Stream", "Surface", "Translation", "Translator"]


class StreamOptions(Options, total=False):
    temporal: bool
    live: bool
    max_delay: float | None
    pixel_aspect: float
    matte: bool


class Translator:
    """Redraws pictures in another domain. docs/usage.md describes every option.

    `model` is a bundled model's name or a bundle's folder. Threads can share one.
    """

    def __init__(
        self,
        model: str | Path | Bundle = "faces",
        *,
        backend: str | Backend = "auto",
        precision: str = "auto",
        face_detector: str | Path | None = None,
        batch: int | None = None,
        pixels: str = "auto",
    ) -> None:
        if batch is not None and not (isinstance(batch, int) and batch >= 1):
            raise UsageError(f"batch must be a whole number, 1 or more, not {batch!r}")
        self.stopwatch = Stopwatch()
        with self.stopwatch.stage("load"):
            bundle = model if isinstance(model, Bundle) else open_bundle(model)
            if isinstance(backend, Backend):
                self.backend, self._backend = type(backend).__name__, backend
            else:
                self.backend, self._backend = open_backend(bundle, backend, precision)
            self._pixels = open_pixels(self._backend, pixels)
        self.manifest, self.batch = bundle.manifest, batch or self._backend.batch
        self.precision, self.pixels = self._backend.precision, self._pixels.name
        self._networks = Networks(self._backend, self._pixels, self.stopwatch)
        self._editor = Editor(self._networks, self._pixels, self.manifest, self.stopwatch)
        self._bundle, self._face_detector = bundle, face_detector
        self._opened_detector: Detector | None = None
        self._lock, self._closed = Lock(), False
        if face_detector is not None and self.manifest.face:
            self._detector()  # a bad file fails now, not at the first picture

    @property
    def domains(self) -> list[str]:
        return self.manifest.domains

    def translate(self, image: Any, **options: Unpack[Options]) -> Any:
        """An RGB picture (HWC), a batch (NHWC) or a frame, each alone; the same kind back.

        `samples` puts an axis before the height, or for a PyAV frame or a `Surface` gives a list.
        """
        is_frame = is_video_frame(image) or isinstance(image, Surface)
        images = image if is_frame else as_array(image)
        batched = not is_frame and images.ndim == 4
        if not batched and options.get("faces") is not None:
            options["faces"] = [options["faces"]]
        request = self._parse(options)
        request.check_count(len(images) if batched else 1)
        results = self._pipeline(request, Reading()).run(images if batched else [images])
        if is_frame or not (batched or request.samples):
            pictures = [result.picture for result in results]
            return pictures if request.samples else pictures[0]
        samples = [request.samples] if request.samples else []
        return stacked(
            (result.picture for result in results), images, (*images.shape[:-3], *samples)
        )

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
        with self._loaded(image) as batch:
            return self._faces_in(batch)

    def crop_faces(self, image: Any, size: int | None = None) -> list[Array]:
        """Those faces as aligned RGB squares on the host: by default, at the model's size."""
        with self._loaded(image) as batch:
            if not (faces := self._faces_in(batch)):
                return []
            crops = self._pixels.download(self._crop(batch, faces, size))()
        return list(np.rint(crops).astype(np.uint8))

    def interpret(self, text: str) -> str:
        """The domains that a sentence asks for, as `domain` takes them."""
        if not self.manifest.interprets:
            raise UsageError("this model has no interpreter, to find named domains in a sentence")
        if not isinstance(text, str):
            raise UsageError(f"text must be a sentence, not {text!r}")
        return self._interpreter(text)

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
        encoders = Encoders(self._encode_example, self._encode_person, self.interpret)
        return parse_request(options, self.manifest, encoders)

    @cached_property
    def _interpreter(self) -> Callable[[str], str]:
        from engine.edit.text import Interpreter

        return lru_cache(Interpreter(self._bundle))

    def _clip_pipeline(self, options: StreamOptions) -> Pipeline:
        """Takes the options that only a stream has out of `options`."""
        temporal, live = options.pop("temporal", True), options.pop("live", False)
        aspect = options.pop("pixel_aspect", None) or 1.0
        delay, matte = options.pop("max_delay", None), options.pop("matte", False)
        if delay is not None and not (isinstance(delay, Real) and delay >= 0):
            raise UsageError(f"max_delay must be 0 seconds or more, not {delay!r}")
        if not 0.1 <= aspect <= 10:
            raise UsageError(f"pixel_aspect must be from 0.1 to 10, not {aspect}")
        reading = Reading(temporal, live or delay is not None, delay, float(aspect), matte)
        return self._pipeline(self._parse(options), reading)

    def _pipeline(self, request: Request, reading: Reading) -> Pipeline:
        batch, ahead = (1, 0) if reading.live else (self.batch, self._backend.lanes)
        faces = self._face_model() if request.region == "faces" else None
        parts = self._editor, self._pixels, self.stopwatch, faces
        return Pipeline(*parts, request, batch, ahead, reading)

    def _encode_person(self, image: object) -> Person:
        if not self.manifest.recognition:
            raise UsageError("this model has no recogniser: select a face by its number")
        with self._loaded(image) as batch:
            return person_in(self._finder(batch))

    def _encode_example(self, image: object, region: str, max_size: int) -> Array:
        with self._loaded(image) as batch:
            if region == "frame":
                images = batch.resize([0], working_size(batch.pictures[0].size, max_size))
            elif faces := self._faces_in(batch):
                largest = max(faces, key=lambda face: abs(face.placement.span))
                images, _ = normalise(self._pixels, self._crop(batch, [largest]))
            else:
                raise InputError("no face was found in the style example")
            style: Array = self._editor.encode_style(images)[0]
        return style

    @contextmanager
    def _loaded(self, image: object) -> Iterator[Batch]:
        picture = open_picture(image, self._pixels)
        with self._pixels.active():
            yield self._pixels.load([picture], Workers())  # one picture starts no thread

    def _faces_in(self, batch: Batch) -> list[Face]:
        return from_the_left(self._finder(batch).search([Search(0)])[0])

    def _finder(self, batch: Batch) -> Finder:
        return Finder(self._face_model(), batch, [0], Workers(), self.stopwatch)

    def _crop(self, batch: Batch, faces: list[Face], size: int | None = None) -> Any:
        size = whole_number("size", size, *MAX_SIZES) or self.manifest.size
        return batch.crop([0] * len(faces), [f.placement.matrix(size) for f in faces], (size, size))

    def _face_model(self) -> FaceModel:
        if not self.manifest.face:
            raise UsageError("this is not a face model")
        reading = self.manifest.face, self.manifest.size, self._networks.read, self._detector
        return FaceModel(*reading, self.manifest.recognition, self._networks.recognise)

    def _detector(self) -> Detector:
        assert self.manifest.face
        with self._lock, self.stopwatch.stage("load"):  # several threads must not each download it
            if self._opened_detector is None:
                self._opened_detector = open_detector(self.manifest.face, self._face_detector)
            return self._opened_detector
