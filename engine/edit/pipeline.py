"""The one way through the engine: locate, batch, draw, lay back."""

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from engine.canvas import Canvas, array_canvas
from engine.edit.editor import Editor, Patch, frame_view
from engine.edit.request import Request
from engine.edit.smoothing import Memory
from engine.errors import InputError
from engine.faces.locate import Locator
from engine.gpu.dlpack import on_gpu

if TYPE_CHECKING:
    from engine.pytorch.editor import DeviceEditor

BATCH_PIXELS = 16_000_000  # a batch of large pictures is sent early, to bound memory


class Translation(NamedTuple):
    picture: Any  # an array or a PyAV frame, as it was given
    faces: int  # how many were edited
    changed: bool  # False when there was nothing to edit, and the picture is the input's copy


class _Job(NamedTuple):
    canvas: Canvas
    patches: list[Patch]


@dataclass
class Pipeline:
    editor: Editor
    on_device: Callable[[Request, bool], "DeviceEditor"]  # for pictures that are on a GPU
    locator: Locator | None  # None for whole frames
    request: Request  # may be replaced at any time; each frame takes it as it is read
    batch: int
    lanes: int  # batches that are drawn at once
    temporal: bool
    pixel_aspect: float

    def run(self, frames: Iterable[object]) -> Generator[Translation, None, None]:
        source = iter(frames)
        first = list(islice(source, 1))
        frames = chain(first, source)
        if first and on_gpu(first[0]):
            editor = self.on_device(self.request, self.temporal)
            yield from editor.stream(frames, self.batch, lambda: self.request)
            return
        failure: list[Exception] = []
        for jobs in self._drawn(self._batches(frames, failure.append)):
            for canvas, patches in jobs:
                for patch in patches:
                    self.editor.lay(patch)
                yield Translation(
                    canvas.result(), len(patches) if self.locator else 0, bool(patches)
                )
        if failure:  # only now, so that the frames before a bad one are not lost
            raise failure[0]

    def _drawn(self, batches: Iterator[list[_Job]]) -> Iterator[list[_Job]]:
        pending: deque[tuple[list[_Job], Future[None]]] = deque()
        with ThreadPoolExecutor(self.lanes) as lanes:
            for jobs in batches:
                patches = [patch for job in jobs for patch in job.patches]
                if self.temporal:
                    self.editor.steady(patches)
                if self.lanes == 1:
                    self.editor.draw(patches)
                    yield jobs
                    continue
                pending.append((jobs, lanes.submit(self.editor.draw, patches)))
                if len(pending) > self.lanes:
                    yield _finished(*pending.popleft())
            while pending:
                yield _finished(*pending.popleft())

    def _batches(
        self, frames: Iterable[object], fail: Callable[[Exception], None]
    ) -> Iterator[list[_Job]]:
        jobs: list[_Job] = []
        images = pixels = 0
        scene: defaultdict[int, Memory] = defaultdict(Memory)
        try:
            for index, frame in enumerate(frames):
                for job in self._jobs(index, frame, scene):
                    jobs.append(job)
                    images += max(1, len(job.patches))
                    pixels += job.canvas.size[0] * job.canvas.size[1]
                    if images >= self.batch or pixels >= BATCH_PIXELS:
                        yield jobs
                        jobs, images, pixels = [], 0, 0
        except Exception as error:
            fail(error)
        if jobs:
            yield jobs

    def _jobs(self, index: int, frame: object, scene: defaultdict[int, Memory]) -> Iterator[_Job]:
        """One for each sample. Faces are located once."""
        request, canvas = self.request, open_canvas(frame, self.pixel_aspect)
        views: list[tuple[Any, ...]]
        if self.locator:
            tracks = self.locator.locate(canvas, request.select)
            views = [
                (t.face.placement.matrix(len(t.crop)), t.crop, t.face.reading, t.weight, t.memories)
                for t in tracks
                if t.weight
            ]
        else:
            matrix, image = frame_view(canvas, request.max_size)
            views = [(matrix, image.copy() if request.samples else image, None, 1.0, scene)]
        for sample in range(request.samples or 1):
            if sample:
                canvas = open_canvas(frame, self.pixel_aspect)
            domain, style = request.domain_of(index), request.style_of(index, sample)
            patches = [
                Patch(canvas, matrix, image, request, domain, style, reading, weight, memory)
                for matrix, image, reading, weight, memories in views
                for memory in [memories[sample] if self.temporal else None]
            ]
            yield _Job(canvas, patches if request.strength else [])


def _finished(jobs: list[_Job], drawing: Future[None]) -> list[_Job]:
    drawing.result()
    return jobs


def is_video_frame(image: object) -> bool:
    return "av" in sys.modules and isinstance(image, sys.modules["av"].VideoFrame)


def open_canvas(image: Any, pixel_aspect: float = 1.0) -> Canvas:
    """Over a copy, which is ours to edit even if the caller reuses its buffer."""
    if on_gpu(image):
        raise InputError("this picture is on a GPU, and is needed on the host: copy it there")
    if not is_video_frame(image):
        return array_canvas(image)
    from engine.media.video.frames import FrameCanvas

    return FrameCanvas(image, pixel_aspect)
