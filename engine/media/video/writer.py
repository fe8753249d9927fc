"""Writes the edited frames, with all that their reader set aside."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from engine.media.formats import PIPE, Y4M, VideoSettings
from engine.media.video.bitrate import at_own_size
from engine.media.video.checking import Description, describe, differences, tagged_tracks
from engine.media.video.choice import choose_encoding
from engine.media.video.containers import BUFFER_BYTES
from engine.media.video.decoder import VideoReader
from engine.media.video.encoder import Encoder
from engine.media.video.encoding import Encoding, own_codec
from engine.media.video.passthrough import Copy, pass_through
from engine.media.video.tags import muxer_options, own_tags
from engine.media.video.y4m import Outlet


class VideoWriter:
    """`notes` grows by a sentence for each thing of the source that is not kept."""

    def __init__(
        self, path: Path, muxer: str, reader: VideoReader, settings: VideoSettings
    ) -> None:
        self._path, self._reader, self._settings = path, reader, settings
        options, self.notes = muxer_options(muxer, reader.path, reader.container)
        # Y4M counts its deeper formats as unofficial.
        options |= {"strict": "unofficial", "flush_packets": "1" if settings.live else "-1"}
        if reader.sheds and muxer != "mpegts":  # a live source's clock may have run for days
            options["avoid_negative_ts"] = "make_zero"
        self._outlet = Outlet(path) if muxer == Y4M else None
        self._container, self._next_number = self._open(path, muxer, options), 0
        self._encoder: Encoder | None = None
        self._source: Description | None = None
        self._tracks: dict[int, Copy] = {}

    def write(self, frame: av.VideoFrame, number: int) -> None:
        """`number` is the frame's among its reader's. The sound of those left out is kept."""
        self._encoder = self._encoder or self._start(frame)
        self._encoder.encode(frame)
        for _ in range(self._next_number, number + 1):
            self._pass_packets()
        self._next_number = number + 1

    def finish(self) -> None:
        assert self._encoder and self._source
        self._encoder.flush()
        while self._reader.passed:
            self._pass_packets()
        for track in self._tracks.values():
            track.flush()
        self._container.close()
        self.notes += self._reader.notes
        if self._path != PIPE:
            self.notes += differences(self._source, self._path, bool(self._settings.codec))
        elif self._outlet and self._source.parts:
            self.notes.append(f"left out of Y4M: {', '.join(self._source.parts)}")

    def close(self) -> None:
        with suppress(av.FFmpegError, OSError):  # unfinished, so the first error is the cause
            self._container.close()
        if self._outlet:
            self._outlet.close()

    def _open(self, path: Path, muxer: str, options: dict[str, str]) -> OutputContainer:
        target = self._outlet or f"file:{path}"
        return av.open(target, "w", muxer, container_options=options, buffer_size=BUFFER_BYTES)

    def _encoding(self, first: av.VideoFrame) -> Encoding:
        video, path = self._reader.stream, self._reader.path
        encoding = choose_encoding(video, first, self._container, self._settings)
        if self._settings.follows_input and encoding.name == own_codec(video) and path != PIPE:
            return at_own_size(encoding, path)
        return encoding

    def _start(self, first: av.VideoFrame) -> Encoder:
        reader, container, encoding = self._reader, self._container, self._encoding(first)
        source, video = reader.container, reader.stream
        container.metadata.update(own_tags(source))
        container.set_chapters(source.chapters())
        for track in source.streams:
            if track is video:
                encoder = Encoder(container, video, first, encoding, self.notes)
            elif copy := pass_through(container, track, reader.passed[0], self.notes):
                self._tracks[track.index] = copy
        kept = [track for track in source.streams if track is video or track.index in self._tracks]
        self._source = describe(reader, first, tagged_tracks(kept))
        return encoder

    def _pass_packets(self) -> None:
        for packet in self._reader.passed.popleft():
            if (track := self._tracks.get(packet.stream_index)) and self._takes(packet):
                track.write(packet)

    def _takes(self, packet: Any) -> bool:
        return True
