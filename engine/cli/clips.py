"""Translates one video, with decoding, editing and encoding overlapped."""

import shutil
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from engine.bundle import SAMPLE
from engine.cli.direction import Direction
from engine.cli.outcome import Listener, Outcome
from engine.cli.plan import Move
from engine.cli.sidecars import Sidecars, open_sidecars
from engine.edit.request import Options
from engine.errors import InputError
from engine.media.formats import PIPE, VideoSettings
from engine.media.images import read_image
from engine.media.video.clock import Clock
from engine.media.video.containers import ffmpeg_errors
from engine.media.video.decoder import VideoReader
from engine.media.video.encoding import frame_rate
from engine.media.video.sink import LiveWriter
from engine.media.video.source import LiveReader
from engine.media.video.writer import VideoWriter
from engine.support.atomic import atomic_output
from engine.support.threads import prefetch
from engine.translator import Translator

FRAMES_AHEAD_PIXELS = 16_000_000
FRAME_WAIT_SECONDS = 0.04  # rides out a network's jitter; a frame that waits longer is dropped


@dataclass
class Clip:
    translator: Translator
    options: Options
    settings: VideoSettings
    move: Move
    direction: Direction
    listener: Listener
    stop: Event  # ends a live recording in order, and abandons any other

    def run(self) -> Outcome:
        move, (source, sink) = self.move, (self.direction.source, self.direction.sink)
        self._outcome = Outcome(str(source or move.source), str(sink or move.target))
        self._ending: str | None = None  # why a recording is shorter than its source
        output = nullcontext(PIPE) if move.target == PIPE else atomic_output(move.target)
        with self._outcome.attempt(), ffmpeg_errors():
            with closing(self._reader()) as reader, output as path:
                with (
                    closing(self._writer(path, reader)) as writer,
                    open_sidecars(self.direction, reader.stream) as sidecars,
                ):
                    writer.notes += move.notes
                    self._outcome.notes = writer.notes
                    self._edit(reader, writer, sidecars)
                if self._is_as_it_was():
                    shutil.copyfile(move.source, path)
                    self._outcome.status, self._outcome.notes = "copied", []
            if self._ending:
                self._outcome.error = (
                    f"{self._ending}; {self._outcome.output} has the frames before that"
                )
        self.listener.told(self._outcome)
        return self._outcome

    def _reader(self) -> VideoReader:
        nvdec, live = self.settings.nvdec, self.settings.live
        if not self.direction.source:
            return VideoReader(self.move.source, nvdec=nvdec, live=live, stop=self.stop)
        if self.translator.prepare(**self.options).region == "faces":
            # The networks are compiled on first use, and the source would not wait for that.
            options = self.options | {"select": "all"}
            list(self.translator.stream([read_image(SAMPLE).pixels] * 2, live=True, **options))
        return LiveReader(self.direction.source, nvdec=nvdec, stop=self.stop)

    def _writer(self, path: Path, reader: VideoReader) -> VideoWriter:
        if self.direction.sink:
            return LiveWriter(self.direction.sink, reader, self.settings)
        return VideoWriter(path, self.move.format, reader, self.settings)

    def _edit(self, reader: VideoReader, writer: VideoWriter, sidecars: Sidecars) -> None:
        translator, live, outcome = self.translator, self.settings.live, self._outcome
        pixels = max(1, reader.stream.codec_context.width * reader.stream.codec_context.height)
        depth = 1 if reader.sheds else max(1, min(translator.batch, FRAMES_AHEAD_PIXELS // pixels))
        is_kept = self.direction.source or (live and self.move.target != PIPE)
        clock = Clock(frame_rate(reader.stream))
        source = clock.watch(self._recorded(reader) if is_kept else reader.frames())
        source = translator.stopwatch.timed("decode", source)
        with nullcontext(source) if reader.sheds else prefetch(source, depth) as frames:
            work = translator.translations(
                frames,
                live=live,
                max_delay=FRAME_WAIT_SECONDS if reader.sheds else None,
                pixel_aspect=float(reader.stream.sample_aspect_ratio or 1),
                matte=bool(self.direction.matte),
                **self.direction.timed(self.options, clock.timing),
            )
            with closing(work), prefetch(work, depth) as results, self._ended_on_error():
                for result in results:
                    if self.stop.is_set() and not live:
                        raise CancelledError
                    with translator.stopwatch.stage("encode"):
                        writer.write(result.picture, result.number)
                        sidecars.add(result, outcome.frames, clock.done(result.number))
                    outcome.count(result)
                    self.listener.advanced()
                    if outcome.frames == 1 and self.move.target == PIPE:
                        self.listener.told(outcome)  # a pipe may never end
        outcome.dropped = work.dropped + reader.dropped
        if not outcome.frames:
            raise InputError("no frame came")
        with translator.stopwatch.stage("encode"):
            writer.finish()

    @contextmanager
    def _ended_on_error(self) -> Iterator[None]:
        """Or the threads that wait for a live source's next frame would go on waiting."""
        try:
            yield
        except BaseException:
            if self.direction.source:
                self.stop.set()
            raise

    def _recorded(self, reader: VideoReader) -> Iterator[Any]:
        """A live source cannot be read again, so what has come is kept, however it ends."""
        count = 0
        try:
            with ffmpeg_errors():
                for frame in reader.frames():
                    yield frame
                    count += 1
                    if self.stop.is_set():
                        break
        except InputError as error:
            if not count:
                raise
            self._ending = str(error)
        if self.stop.is_set() and not self.direction.source:  # which has no other end
            self._ending = "interrupted"

    def _is_as_it_was(self) -> bool:
        return (
            self._outcome.unchanged == self._outcome.frames
            and self.move.keeps_format
            and self.settings.follows_input
            and self.move.source.is_file()
            and self.move.target != PIPE
            and not self._ending
        )
