"""The one way through the engine: batch, locate faces, edit, and hand back in order."""

from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from engine.edit.batching import Frame, batches, read_frames
from engine.edit.editor import STEPS, Editor
from engine.edit.patch import Patch
from engine.edit.request import Request
from engine.edit.smoothing import Histories, History
from engine.faces.finder import FaceModel, Finder
from engine.faces.locate import Locator
from engine.faces.track import Sighting, Track
from engine.pixels.protocol import Batch, Pixels
from engine.support.stopwatch import Stopwatch
from engine.support.threads import Turns, Workers

LOCATE = "locate"


class Translation(NamedTuple):
    picture: Any  # of the kind that was given
    faces: int  # how many were edited
    changed: bool  # False when there was nothing to edit, and the picture is the input's copy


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
    temporal: bool
    pixel_aspect: float = 1.0

    def __post_init__(self) -> None:
        self._locator = Locator(self.temporal)
        # By sample. A face's smoothing is forgotten with its track.
        self._scene: dict[int, Histories] = {}
        self._histories: WeakKeyDictionary[Track, dict[int, Histories]] = WeakKeyDictionary()

    def run(self, images: Iterable[object]) -> Generator[Translation, None, None]:
        """The source is read in the caller's thread. Each batch is edited in a thread of ours."""
        layout = self.face_model.layout if self.face_model else None
        frames = read_frames(
            images, lambda: self.request, self.pixels, layout, self.pixel_aspect, self.stopwatch
        )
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
                with self.stopwatch.stage("transfer"):
                    batch = self.pixels.load(pictures, workers)
                patches = self._patches(frames, batch, turns, workers)
                checks = self.editor.edit(batch, patches, turns) if patches else []
                with self.stopwatch.stage("transfer"):
                    batch.finish()
                    results = [picture.result() for picture in pictures]
        finally:
            turns.finish()
        for check in checks:
            check()
        counts = Counter(patch.row for patch in patches)
        return [
            Translation(result, counts[row] if self.face_model else 0, row in counts)
            for row, result in enumerate(results)
        ]

    def _patches(
        self, frames: list[Frame], batch: Batch, turns: Turns, workers: Workers
    ) -> list[Patch]:
        """Faces are located once for all of a frame's samples."""
        samples, runs = len(frames[0].samples), defaultdict(list)
        with self.stopwatch.stage("track"):
            finder = self._finder(frames, batch, workers)
        with turns.take(LOCATE), self.stopwatch.stage("track"):
            for number, sightings in enumerate(self._locate(frames, finder)):
                request, edits, _ = frames[number]
                for sighting, sample in product(sightings, range(samples)):
                    face, weight = (sighting.face, sighting.weight) if sighting else (None, 1.0)
                    history, (_, domain, style) = self._history(sighting, sample), edits[sample]
                    if request.strength and weight:
                        row = number * samples + sample
                        runs[id(history)].append(
                            Patch(row, request, domain, style, history, face, weight)
                        )
        return [patch for run in runs.values() for patch in run]

    def _finder(self, frames: list[Frame], batch: Batch, workers: Workers) -> Finder | None:
        if not self.face_model:
            return None
        rows = range(0, len(batch.pictures), len(frames[0].samples))
        finder = Finder(self.face_model, batch, rows, workers, self.stopwatch, self.temporal)
        if self.temporal and frames[0].given is None:
            _ = finder.thumbnails  # while the batch before this one has the tracker
        return finder

    def _locate(
        self, frames: list[Frame], finder: Finder | None
    ) -> Sequence[Sequence[Sighting | None]]:
        """None stands for the whole frame."""
        if not finder:
            return [[None]] * len(frames)
        given = [frame.given for frame in frames if frame.given is not None]
        return self._locator.locate(finder, given or None, [f.request.select for f in frames])

    def _history(self, sighting: Sighting | None, sample: int) -> Histories | None:
        if not self.temporal:
            return None
        samples = self._histories.setdefault(sighting.track, {}) if sighting else self._scene
        return samples.setdefault(sample, defaultdict(History))
