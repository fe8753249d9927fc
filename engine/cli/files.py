"""Translates files, with reading, translating and writing overlapped."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from threading import Event

import numpy as np

from engine.cli.plan import Move, is_video
from engine.edit.pipeline import Translation
from engine.edit.request import Options
from engine.errors import InputError, one_line
from engine.media.formats import PIPE, VideoSettings
from engine.media.images import Still, read_image, write_image, write_unchanged
from engine.support.arrays import Rgb
from engine.support.atomic import atomic_output
from engine.support.threads import CORES, prefetch
from engine.translator import Translator

STILLS_AHEAD = 4
FRAMES_AHEAD_PIXELS = 16_000_000
MAX_CLIPS, CORES_A_CLIP = 8, 4  # one clip's decoder, compositing and encoder keep about four busy

Attempt = Callable[[Path], AbstractContextManager[None]]  # reports a failure under that path


@dataclass
class Tally:
    files: int = 0
    frames: int = 0
    faces: int = 0
    unchanged: int = 0  # frames
    failed: int = 0
    stages: dict[str, float] = field(default_factory=dict)  # seconds

    def __add__(self, other: "Tally") -> "Tally":
        counts = {name: n + vars(other)[name] for name, n in vars(self).items() if name != "stages"}
        return Tally(**counts, stages=dict(Counter(self.stages) + Counter(other.stages)))

    @classmethod
    def of(cls, result: Translation) -> "Tally":
        return cls(frames=1, faces=result.faces, unchanged=int(not result.changed))


@dataclass
class Listener:
    """Is told of a job as it goes, from any of its threads."""

    failed: Callable[[Path, str], None]
    advanced: Callable[[], object] = field(default=lambda: None)  # by one frame


class FileJob:
    def __init__(self, translator: Translator, options: Options, video: VideoSettings) -> None:
        self._translator, self._video = translator, video
        self._options, self._stopwatch = settled(translator, options), translator.stopwatch

    def run(self, moves: list[Move], listener: Listener, *, side_by_side: bool = False) -> Tally:
        """A file that fails is reported, counts for nothing, and does not stop the others."""
        failures = []

        @contextmanager
        def attempt(path: Path) -> Iterator[None]:
            try:
                yield
            except (InputError, OSError) as error:
                failures.append(path)
                listener.failed(path, one_line(error))

        tally = Tally()
        stills = [move for move in moves if not is_video(move.source)]
        with closing(self._translated_stills(stills, attempt)) as results:
            for move, still, result in results:
                with attempt(move.target), self._stopwatch.stage("encode"):
                    _save(move, still, result, side_by_side)
                    tally += Tally.of(result) + Tally(files=1)
                listener.advanced()
        tally += self._translate_videos([m for m in moves if is_video(m.source)], listener, attempt)
        return replace(tally, failed=len(failures), stages=self._stopwatch.take())

    def _translate_videos(self, moves: list[Move], listener: Listener, attempt: Attempt) -> Tally:
        """Several at once where there are cores for that, which also fills a GPU's batches."""
        stop = Event()

        def translate(move: Move) -> Tally:
            with attempt(move.source):
                return self._translate_video(move, listener, stop)
            return Tally()

        if (at_once := min(len(moves), MAX_CLIPS, CORES // CORES_A_CLIP)) < 2:
            return sum(map(translate, moves), Tally())
        threads = ThreadPoolExecutor(at_once)
        try:
            clips = [threads.submit(translate, move) for move in moves]
            return sum((clip.result() for clip in as_completed(clips)), Tally())
        finally:
            stop.set()  # after an interrupt or an error, the other clips clean up and end
            threads.shutdown(cancel_futures=True)

    def _translated_stills(
        self, moves: list[Move], attempt: Attempt
    ) -> Generator[tuple[Move, Still, Translation], None, None]:
        read: deque[tuple[list[Move], Still]] = deque()

        def pictures() -> Iterator[Rgb]:
            for source, samples in groupby(moves, lambda move: move.source):
                with attempt(source):
                    with self._stopwatch.stage("decode"):
                        still = read_image(source)
                    read.append((list(samples), still))
                    yield still.pixels

        with prefetch(pictures(), STILLS_AHEAD) as inputs:
            work = self._translator.translations(inputs, temporal=False, **self._options)
            with closing(work), prefetch(work, STILLS_AHEAD) as results:
                while samples := list(islice(results, self._options.get("samples") or 1)):
                    wanted, still = read.popleft()
                    yield from ((move, still, samples[move.sample]) for move in wanted)

    def _translate_video(self, move: Move, listener: Listener, stop: Event) -> Tally:
        from av import FFmpegError

        from engine.media.video.decoder import VideoReader
        from engine.media.video.writer import VideoWriter

        style = self._translator.prepare(**self._options).style_of(0, move.sample)
        options = self._options | {"style": style, "samples": None}
        output = nullcontext(PIPE) if move.target == PIPE else atomic_output(move.target)
        tally = Tally(files=1)
        try:
            with (
                closing(
                    VideoReader(move.source, nvdec=self._video.nvdec, live=self._video.live)
                ) as reader,
                output as path,
                closing(VideoWriter(path, reader, self._video)) as writer,
            ):
                pixels = max(1, reader.stream.width * reader.stream.height)
                depth = max(1, min(self._translator.batch, FRAMES_AHEAD_PIXELS // pixels))
                aspect = float(reader.stream.sample_aspect_ratio or 1)
                with prefetch(self._stopwatch.timed("decode", reader.frames()), depth) as frames:
                    work = self._translator.translations(
                        frames, live=self._video.live, pixel_aspect=aspect, **options
                    )
                    with closing(work), prefetch(work, depth) as results:
                        for result in results:
                            if stop.is_set():
                                raise CancelledError
                            with self._stopwatch.stage("encode"):
                                writer.write(result.picture)
                            tally += Tally.of(result)
                            listener.advanced()
                with self._stopwatch.stage("encode"):
                    writer.finish()
        except BrokenPipeError as error:
            raise InputError("the program that reads the output has closed it") from error
        except FFmpegError as error:
            raise InputError(one_line(error)) from error
        return tally


def settled(translator: Translator, options: Options) -> Options:
    """The options with nothing left to chance, so that every file and worker gets one style."""
    if options.get("seed") is None:
        options = options | {"seed": int(np.random.default_rng().integers(2**63))}
    request = translator.prepare(**options)
    return options if request.samples else options | {"style": request.style}


def _save(move: Move, still: Still, result: Translation, side_by_side: bool) -> None:
    if side_by_side:
        write_image(move.target, Still(np.hstack([still.pixels, result.picture])))
    elif result.changed:
        write_image(move.target, replace(still, pixels=result.picture))
    else:
        write_unchanged(move.target, still, move.source)
