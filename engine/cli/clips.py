"""Translates one video, with decoding, editing and encoding overlapped."""

import shutil
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, nullcontext
from dataclasses import dataclass
from threading import Event
from typing import Any

from engine.cli.outcome import Listener, Outcome
from engine.cli.plan import Move
from engine.edit.request import Options
from engine.errors import InputError
from engine.media.formats import PIPE, VideoSettings
from engine.media.video.containers import ffmpeg_errors
from engine.media.video.decoder import VideoReader
from engine.media.video.writer import VideoWriter
from engine.support.atomic import atomic_output
from engine.support.threads import prefetch
from engine.translator import Translator

FRAMES_AHEAD_PIXELS = 16_000_000


@dataclass
class Clip:
    translator: Translator
    options: Options
    settings: VideoSettings
    move: Move
    listener: Listener
    stop: Event  # ends a live recording in order, and abandons any other

    def run(self) -> Outcome:
        move, settings, self._outcome = self.move, self.settings, Outcome.of(self.move)
        self._ending: str | None = None  # why a recording is shorter than its source
        output = nullcontext(PIPE) if move.target == PIPE else atomic_output(move.target)
        with self._outcome.attempt(), ffmpeg_errors():
            reader = VideoReader(
                move.source, nvdec=settings.nvdec, live=settings.live, stop=self.stop
            )
            with closing(reader), output as path:
                with closing(VideoWriter(path, move.format, reader, settings)) as writer:
                    writer.notes += move.notes
                    self._outcome.notes = writer.notes
                    self._edit(reader, writer)
                if self._is_as_it_was():
                    shutil.copyfile(move.source, path)
                    self._outcome.status, self._outcome.notes = "copied", []
            if self._ending:
                self._outcome.error = f"{self._ending}; {move.target} has the frames before that"
        self.listener.told(self._outcome)
        return self._outcome

    def _edit(self, reader: VideoReader, writer: VideoWriter) -> None:
        translator, live = self.translator, self.settings.live
        pixels = max(1, reader.stream.codec_context.width * reader.stream.codec_context.height)
        depth = max(1, min(translator.batch, FRAMES_AHEAD_PIXELS // pixels))
        aspect = float(reader.stream.sample_aspect_ratio or 1)
        source = self._recorded(reader) if live and self.move.target != PIPE else reader.frames()
        with prefetch(translator.stopwatch.timed("decode", source), depth) as frames:
            work = translator.translations(frames, live=live, pixel_aspect=aspect, **self.options)
            with closing(work), prefetch(work, depth) as results:
                for result in results:
                    if self.stop.is_set() and not live:
                        raise CancelledError
                    with translator.stopwatch.stage("encode"):
                        writer.write(result.picture)
                    self._outcome.count(result)
                    self.listener.advanced()
                    if self._outcome.frames == 1 and self.move.target == PIPE:
                        self.listener.told(self._outcome)  # a pipe may never end
        with translator.stopwatch.stage("encode"):
            writer.finish()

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
        if self.stop.is_set():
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
