"""Writes the edited frames, with all that their reader set aside."""

from contextlib import suppress
from pathlib import Path

import av

from engine.media.formats import Y4M, VideoSettings, container_for
from engine.media.video.decoder import VideoReader
from engine.media.video.encoder import Encoder
from engine.media.video.passthrough import Copy, pass_through
from engine.media.video.y4m import BUFFER_BYTES, Outlet


class VideoWriter:
    def __init__(self, path: Path, reader: VideoReader, settings: VideoSettings) -> None:
        self._reader, self._kind = reader, container_for(path)
        self._codec = settings.encoder_for(path)
        # Y4M counts its deeper formats as unofficial.
        options = {"strict": "unofficial", "flush_packets": "1" if settings.live else "-1"}
        muxer, aspect = self._kind.muxer, reader.stream.sample_aspect_ratio
        self._outlet = Outlet(path, aspect) if muxer == Y4M else None
        target = self._outlet or f"file:{path}"
        self._container = av.open(
            target, "w", muxer, container_options=options, buffer_size=BUFFER_BYTES
        )
        self._encoder: Encoder | None = None
        self._tracks: dict[int, Copy] = {}

    def write(self, frame: av.VideoFrame) -> None:
        self._encoder = self._encoder or self._start(frame)
        self._pass_packets()
        self._encoder.encode(frame)

    def finish(self) -> None:
        assert self._encoder
        self._encoder.flush()
        self._pass_packets()
        for track in self._tracks.values():
            track.flush()
        self._container.close()

    def close(self) -> None:
        with suppress(av.FFmpegError, OSError):  # unfinished, so the first error is the cause
            self._container.close()
        if self._outlet:
            self._outlet.close()

    def _start(self, first: av.VideoFrame) -> Encoder:
        source, video = self._reader.container, self._reader.stream
        encoder = Encoder(self._container, video, first, *self._codec)
        self._container.metadata.update(source.metadata)
        self._container.set_chapters(source.chapters())
        for track in source.streams:
            if track is not video and (copy := pass_through(self._container, self._kind, track)):
                self._tracks[track.index] = copy
        return encoder

    def _pass_packets(self) -> None:
        for packet in self._reader.passed.popleft():
            if track := self._tracks.get(packet.stream.index):
                track.write(packet)
