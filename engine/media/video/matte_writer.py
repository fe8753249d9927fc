"""Writes a clip's mattes as a grey video, without loss and with the frames' own timestamps."""

from contextlib import suppress
from pathlib import Path

import av

from engine.media.formats import MATTE_CODECS
from engine.media.video.encoder import Encoder
from engine.media.video.encoding import Encoding
from engine.media.video.frames import display_matrix
from engine.support.arrays import Array

FULL_RANGE = 2


class MatteWriter:
    def __init__(self, path: Path, muxer: str, source: av.VideoStream, from_zero: bool) -> None:
        options = {"avoid_negative_ts": "make_zero"} if from_zero else {}
        self._container = av.open(f"file:{path}", "w", muxer, container_options=options)
        self._source, self._encoding = source, Encoding(*MATTE_CODECS[muxer], "gray")
        self._encoder: Encoder | None = None

    def write(self, matte: Array, edited: av.VideoFrame) -> None:
        frame = av.VideoFrame.from_numpy_buffer(matte, "gray")
        frame.pts, frame.duration, frame.color_range = edited.pts, edited.duration, FULL_RANGE
        if edited.time_base:
            frame.time_base = edited.time_base
        if not self._encoder:
            self._encoder = Encoder(self._container, self._source, frame, self._encoding, [])
            self._container.streams.video[0].set_display_matrix(display_matrix(edited))
        self._encoder.encode(frame)

    def finish(self) -> None:
        if self._encoder:
            self._encoder.flush()
        self._container.close()

    def close(self) -> None:
        with suppress(av.FFmpegError, OSError):  # unfinished, so the first error is the cause
            self._container.close()
