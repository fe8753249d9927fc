"""The one way through the engine: batch, locate faces, edit, and hand back in order."""

import logging
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from weakref import WeakKeyDictionary

from engine.edit.batching import Frame, batches, read_frames
from engine.edit.editor import STEPS, Editor
from engine.edit.patch import Check, Patch
from engine.edit.request import Request
from engine.edit.smoothing import Histories, History
from engine.edit.translation import Translation
from engine.faces.finder import Face, FaceModel, Finder
from engine.faces.locate import Locator
from engine.faces.track import Sighting, Track
from engine.pixels.matte import matte_of
from engine.pixels.protocol import Batch, Pixels
from engine.support.backlog import Backlog
from engine.support.stopwatch import Stopwatch
from engine.support.threads import Turns, Workers

log = logging.getLogger(__name__)

LOCATE = "locate"
OPENING_FRAMES = 15  # a source starts with a burst, which says nothing of the machine

Located = Sequence[Sequence[Sighting | None]]  # for each frame; None stands for the whole of it
Done = tuple[list[list[Face]], set[int], list[Check]]  # each frame's faces, and the changed rows


@dataclass(frozen=True)
class Reading:
    """How a call's pictures are taken, which cannot change as it goes."""

    temporal: bool = False
    live: bool = False
    max_delay: float | None = None  # seconds; with none, every frame is edited
    pixel_aspect: float = 1.0
    matte: bool = False


@dataclass
class Pipeline:
    """One call to `translate` or `stream`."""

    editor: Editor
    pixels: Pixels
    stopwatch: Stopwatch
    face_model: FaceModel | None  # None for whole frames
    request: Request  # may be replaced at any time; each frame takes it as it is read
    batch: int
    ahead: int  # how many batches may be under way behind the one that is due
    reading: Reading

    def __post_init__(self) -> None:
        self.temporal, self.dropped = self.reading.temporal, 0
        self._locator = Locator(self.temporal)
        # By sample. A face's smoothing is forgotten with its track.
        self._scene: dict[int, Histories] = {}
        self._histories: WeakKeyDictionary[Track, dict[int, Histories]] = WeakKeyDictionary()

    def run(self, images: Iterable[object]) -> Generator[Translation, None, None]:
        """The source is read in the caller's thread. Each batch is edited in a thread of ours."""
        layout, reading = self.face_model.layout if self.face_model else None, self.reading
        how = layout, reading.pixel_aspect, self.stopwatch, reading.matte
        frames = read_frames(images, lambda: self.request, self.pixels, *how)
        if reading.max_delay is None:
            yield from self._run(frames)
            return
        with closing(Backlog(frames, reading.max_delay)) as backlog:
            for translation in self._run(backlog):
                if self.dropped <= OPENING_FRAMES < backlog.dropped:
                    log.warning("frames are being dropped, to keep up with the source")
                self.dropped = backlog.dropped
                yield translation

    def _run(self, frames: Iterable[Frame]) -> Iterator[Translation]:
        failures: list[Exception] = []
        pending: deque[Future[list[Translation]]] = deque()
        steps, turns = (LOCATE, *STEPS) if self.temporal else (), None
        with Workers() as workers, ThreadPoolExecutor(self.ahead + 1) as threads:
            for batch in batches(frames, self.batch, self.pixels.batch_pixels, failures.append):
                is_first, turns = turns is None, Turns(steps, turns)
                if (
                    is_first or not self.ahead
                ):  # the first pictures wait for nothing more to be read
                    yield from self._translate(batch, turns, workers)
                    continue
                pending.append(threads.submit(self._translate, batch, turns, workers))
                if len(pending) > self.ahead:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        if failures:
            raise failures[0]

    def _translate(self, frames: list[Frame], turns: Turns, workers: Workers) -> list[Translation]:
        pictures = [sample.picture for frame in frames for sample in frame.samples]
        try:
            with self.pixels.active():
                work = self._pass_through if frames[0].is_idle else self._edit
                found, changed, checks = work(frames, turns, workers)
                with self.stopwatch.stage("composite"):
                    mattes = [
                        frame.original and matte_of(frame.original, sample.picture)
                        for frame in frames
                        for sample in frame.samples
                    ]
                with self.stopwatch.stage("transfer"):
                    if self.reading.matte:
                        self.pixels.mark()()
                    results = [picture.result() for picture in pictures]
        finally:
            turns.finish()
        for check in checks:
            check()
        owners = [pair for pair in zip(frames, found, strict=True) for _ in pair[0].samples]
        return [
            Translation.of(results[row], row in changed, faces, frame, mattes[row])
            for row, (frame, faces) in enumerate(owners)
        ]

    def _pass_through(self, frames: list[Frame], turns: Turns, _: Workers) -> Done:
        with turns.take(LOCATE):
            self._locator.interrupt()
            self._scene.clear()
        return [[] for _ in frames], set(), []

    def _edit(self, frames: list[Frame], turns: Turns, workers: Workers) -> Done:
        with self.stopwatch.stage("transfer"):
            batch = self.pixels.load([s.picture for f in frames for s in f.samples], workers)
        with self.stopwatch.stage("track"):
            finder = self._finder(frames, batch, workers)
        with turns.take(LOCATE), self.stopwatch.stage("track"):
            located = self._locate(frames, finder)
            patches = self._patches(frames, located)
        checks = self.editor.edit(batch, patches, turns) if patches else []
        with self.stopwatch.stage("transfer"):
            batch.finish()
        found = [
            [replace(s.face, edited=bool(frame.strength and s.weight)) for s in sightings if s]
            for frame, sightings in zip(frames, located, strict=True)
        ]
        return found, {patch.row for patch in patches}, checks

    def _patches(self, frames: list[Frame], located: Located) -> list[Patch]:
        """Faces are located once for all of a frame's samples."""
        samples, runs = len(frames[0].samples), defaultdict(list)
        for place, (frame, sightings) in enumerate(zip(frames, located, strict=True)):
            for sighting, sample in product(sightings, range(samples)):
                face, weight = (sighting.face, sighting.weight) if sighting else (None, 1.0)
                if frame.strength and weight:
                    history, row = self._history(sighting, sample), place * samples + sample
                    asked = frame.request, *frame.samples[sample][1:], frame.strength
                    runs[id(history)].append(Patch(row, *asked, history, face, weight))
        return [patch for run in runs.values() for patch in run]

    def _finder(self, frames: list[Frame], batch: Batch, workers: Workers) -> Finder | None:
        if not self.face_model:
            return None
        rows = range(0, len(batch.pictures), len(frames[0].samples))
        finder = Finder(self.face_model, batch, rows, workers, self.stopwatch, self.temporal)
        if self.temporal and frames[0].given is None:
            _ = finder.thumbnails  # while the batch before this one has the tracker
        return finder

    def _locate(self, frames: list[Frame], finder: Finder | None) -> Located:
        if not finder:
            return [[None]] * len(frames)
        given = [frame.given for frame in frames if frame.given is not None]
        return self._locator.locate(finder, given or None, [f.request.select for f in frames])

    def _history(self, sighting: Sighting | None, sample: int) -> Histories | None:
        if not self.temporal:
            return None
        samples = self._histories.setdefault(sighting.track, {}) if sighting else self._scene
        return samples.setdefault(sample, defaultdict(History))
