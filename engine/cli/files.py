"""Translates files, with reading, translating and writing overlapped."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from engine.cli.plan import Move, is_video
from engine.edit.pipeline import Translation
from engine.edit.request import Options
from engine.errors import InputError, one_line
from engine.media.formats import PIPE, VideoSettings
from engine.media.images import Still, read_image, write_image, write_unchanged
from engine.support.arrays import Picture
from engine.support.atomic import atomic_output
from engine.support.prefetch import prefetch
from engine.translator import Translator

STILLS_AHEAD = 4
FRAMES_AHEAD_PIXELS = 16_000_000


@dataclass
class Tally:
    files: int = 0
    frames: int = 0
    faces: int = 0
    unchanged: int = 0  # frames
    failed: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: count + vars(other)[name] for name, count in vars(self).items()})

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
        self._options = settled(translator, options)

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
                with attempt(move.target):
                    _save(move, still, result, side_by_side)
                    tally += Tally.of(result) + Tally(files=1)
                listener.advanced()
        for move in moves:
            if is_video(move.source):
                with attempt(move.source):
                    tally += self._translate_video(move, listener)
        return replace(tally, failed=len(failures))

    def _translated_stills(
        self, moves: list[Move], attempt: Callable[[Path], AbstractContextManager[None]]
    ) -> Generator[tuple[Move, Still, Translation], None, None]:
        read: deque[tuple[list[Move], Still]] = deque()

        def pictures() -> Iterator[Picture]:
            for source, samples in groupby(moves, lambda move: move.source):
                with attempt(source):
                    still = read_image(source)
                    read.append((list(samples), still))
                    yield still.pixels

        with prefetch(pictures(), STILLS_AHEAD) as inputs:
            work = self._translator.translations(inputs, temporal=False, **self._options)
            with closing(work), prefetch(work, STILLS_AHEAD) as results:
                while samples := list(islice(results, self._options.get("samples") or 1)):
                    wanted, still = read.popleft()
                    yield from ((move, still, samples[move.sample]) for move in wanted)

    def _translate_video(self, move: Move, listener: Listener) -> Tally:
        from av import FFmpegError

        from engine.media.video.decoder import VideoReader
        from engine.media.video.writer import VideoWriter

        style = self._translator.prepare(**self._options).style_of(0, move.sample)
        options = self._options | {"style": style, "samples": None}
        output = nullcontext(PIPE) if move.target == PIPE else atomic_output(move.target)
        tally = Tally(files=1)
        try:
            with (
                closing(VideoReader(move.source, nvdec=self._video.nvdec)) as reader,
                output as path,
                closing(VideoWriter(path, reader, self._video)) as writer,
            ):
                pixels = max(1, reader.stream.width * reader.stream.height)
                depth = max(1, min(self._translator.batch, FRAMES_AHEAD_PIXELS // pixels))
                aspect = float(reader.stream.sample_aspect_ratio or 1)
                with prefetch(reader.frames(), depth) as frames:
                    work = self._translator.translations(
                        frames, live=self._video.live, pixel_aspect=aspect, **options
                    )
                    with closing(work), prefetch(work, depth) as results:
                        for result in results:
                            writer.write(result.picture)
                            tally += Tally.of(result)
                            listener.advanced()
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
