"""Translates files, with reading, translating and writing overlapped."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from engine.arrays import Picture
from engine.background import ahead
from engine.cli.plan import Move
from engine.editor import check_frame_size
from engine.errors import InputError, one_line
from engine.media.atomic import atomic_output
from engine.media.images import Still, read_image, write_image, write_unchanged
from engine.request import Options
from engine.translator import Translation, Translator

log = logging.getLogger(__name__)

STILLS_AHEAD = 4


@dataclass
class Tally:
    files: int = 0
    frames: int = 0
    faces: int = 0
    unchanged: int = 0  # frames
    failed: int = 0

    def count(self, result: Translation) -> None:
        self.frames += 1
        self.faces += result.faces
        self.unchanged += not result.changed


class FileJob:
    def __init__(self, translator: Translator, options: Options) -> None:
        request = translator.prepare(**options)
        self._translator, self._options, self._region = translator, options.copy(), request.region
        if request.style is not None:
            self._options["style"] = request.style  # one style for every file
        self.tally = Tally()
        self._failures: list[Path] = []  # appended to by several threads

    def fail(self, path: Path, cause: str) -> None:
        log.error("%s: %s", path, cause)
        self._failures.append(path)
        self.tally.failed = len(self._failures)

    @contextmanager
    def _attempt(self, path: Path, also: type[Exception] = InputError) -> Iterator[None]:
        """One bad file is reported, and the job goes on."""
        try:
            yield
        except (InputError, OSError, also) as error:
            self.fail(path, one_line(error))

    def translate_stills(self, moves: list[Move], *, side_by_side: bool = False) -> None:
        read: deque[tuple[Move, Still]] = deque()

        def pictures() -> Iterator[Picture]:
            for move in moves:
                with self._attempt(move.source):
                    still = read_image(move.source)
                    if self._region == "frame":
                        check_frame_size(still.pixels)
                    read.append((move, still))
                    yield still.pixels

        with ahead(pictures(), STILLS_AHEAD) as inputs:
            work = self._translator.translations(inputs, temporal=False, **self._options)
            with ahead(work, self._translator.batch) as results:
                for result in results:
                    move, still = read.popleft()
                    with self._attempt(move.target):
                        _save(move, still, result, side_by_side)
                        self.tally.count(result)
                        self.tally.files += 1

    def translate_video(self, move: Move) -> None:
        from av import FFmpegError

        from engine.media.video import VideoReader, VideoWriter

        tally = replace(self.tally)  # a video that fails counts for nothing
        depth = self._translator.batch
        with self._attempt(move.source, FFmpegError):
            with (
                closing(VideoReader(move.source)) as reader,
                atomic_output(move.target) as partial,
                closing(VideoWriter(partial, reader)) as writer,
                ahead(reader.pictures(), depth) as inputs,
                ahead(self._translator.translations(inputs, **self._options), depth) as results,
            ):
                for result in results:
                    writer.write(result.picture if result.changed else None)
                    tally.count(result)
                writer.finish()
            self.tally = replace(tally, files=tally.files + 1)


def _save(move: Move, still: Still, result: Translation, side_by_side: bool) -> None:
    if side_by_side:
        write_image(move.target, Still(np.hstack([still.pixels, result.picture])))
    elif result.changed:
        write_image(move.target, replace(still, pixels=result.picture))
    else:
        write_unchanged(move.target, still, move.source)
