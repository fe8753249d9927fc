"""Reads a call's pictures one by one, and groups them into batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from engine.bundle import FaceLayout
from engine.edit.intake import open_picture
from engine.edit.request import Request
from engine.errors import UsageError
from engine.faces.given import Given, given_placements
from engine.pixels.picture import Picture
from engine.pixels.protocol import Pixels
from engine.support.arrays import Array
from engine.support.stopwatch import Stopwatch


class Sample(NamedTuple):
    picture: Picture
    domain: Array
    style: Array | None


class Frame(NamedTuple):
    number: int  # in its source, from 0
    request: Request
    strength: float
    samples: list[Sample]  # one, unless several styles were asked for
    given: Given | None
    original: Picture | None  # a copy that stays unedited, if a matte is wanted

    @property
    def is_idle(self) -> bool:
        """It passes through unseen. At a constant strength of 0, faces are still tracked."""
        return not self.strength and callable(self.request.strength)


def read_frames(
    images: Iterable[object],
    current_request: Callable[[], Request],
    pixels: Pixels,
    layout: FaceLayout | None,
    pixel_aspect: float,
    stopwatch: Stopwatch,
    keeps_originals: bool,
) -> Iterator[Frame]:
    """Each takes the request of the moment, and is copied at once: its source may reuse it."""
    faces = current_request().faces
    entries = None if faces is None else iter(faces)
    for index, image in enumerate(images):
        request, given = current_request(), None
        with stopwatch.stage("transfer"):
            samples = [
                Sample(
                    open_picture(image, pixels, pixel_aspect),
                    request.domain_of(index),
                    request.style_of(index, sample),
                )
                for sample in range(request.samples or 1)
            ]
            original = open_picture(image, pixels, pixel_aspect) if keeps_originals else None
        if entries is not None and layout:
            if (entry := next(entries, None)) is None:
                raise UsageError("faces needs an entry for every picture; [] stands for none")
            given = given_placements(entry, samples[0].picture.size, layout)
        yield Frame(index, request, request.strength_of(index), samples, given, original)


def batches(
    frames: Iterable[Frame], count: int, max_pixels: int, fail: Callable[[Exception], None]
) -> Iterator[list[Frame]]:
    """An error goes to `fail`, so that the frames before a bad one are not lost."""
    batch: list[Frame] = []
    kind, width, height = None, 0, 0  # a device pads each picture to the batch's largest
    try:
        for frame in frames:
            size, rows = frame.samples[0].picture.size, len(frame.samples)
            width, height = max(width, size[0]), max(height, size[1])
            last_kind, kind = kind, _kind(frame)
            if batch and (
                kind != last_kind or (len(batch) + 1) * rows * width * height > max_pixels
            ):
                yield batch
                batch, (width, height) = [], size
            batch.append(frame)
            if len(batch) * rows >= count or (len(batch) + 1) * rows * width * height > max_pixels:
                yield batch
                batch, width, height = [], 0, 0
    except Exception as error:
        fail(error)
    if batch:
        yield batch


def _kind(frame: Frame) -> object:
    """What the frames of a batch have in common."""
    picture, request = frame.samples[0].picture, frame.request
    kind = picture.on_host, picture.colours, len(picture.planes), frame.is_idle
    if request.region == "faces":
        return kind
    return (
        kind,
        picture.size,
        request.max_size,
        [(p.size, p.matrix.tobytes()) for p in picture.planes],
    )
