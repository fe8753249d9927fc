"""Sound, subtitles and the rest: copied as they are wherever the output can hold them."""

import io
import logging
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Stream

from engine.errors import InputError
from engine.media.formats import Container

log = logging.getLogger(__name__)

BITS_A_CHANNEL = 96_000
USUAL_RATE = 48_000


class Copy:
    def __init__(self, container: OutputContainer, track: Any, encoder: str | None = None) -> None:
        self._container = container
        self._stream = self._add(track, encoder)
        self._stream.metadata.update(track.metadata)
        self._stream.disposition = track.disposition

    def _add(self, track: Any, encoder: Any) -> Any:
        return self._container.add_stream_from_template(track, opaque=True)

    def write(self, packet: Any) -> None:
        packet.stream = self._stream
        self._container.mux(packet)

    def flush(self) -> None:
        pass


class _Sound(Copy):
    def _add(self, track: Any, encoder: Any) -> Any:
        self._source, rates = track, av.Codec(encoder, "w").audio_rates
        rate = track.rate if not rates or track.rate in rates else USUAL_RATE
        return self._container.add_stream(
            encoder, rate, layout=f"{track.channels}c", bit_rate=BITS_A_CHANNEL * track.channels
        )

    def write(self, packet: Any) -> None:
        for samples in self._source.decode(packet):
            self._container.mux(self._stream.encode(samples))

    def flush(self) -> None:
        self.write(None)
        self._container.mux(self._stream.encode(None))


class _Subtitles(Copy):
    def _add(self, track: Any, encoder: Any) -> Any:
        self._source = track
        track.codec_context.open(strict=False)  # which makes the header
        stream = self._container.add_stream(encoder, time_base=track.time_base)
        stream.codec_context.subtitle_header = track.codec_context.subtitle_header
        return stream

    def write(self, packet: Any) -> None:
        if lines := self._source.decode2(packet):
            encoded = self._stream.codec_context.encode_subtitle(lines)
            encoded.pts = encoded.dts = packet.pts
            encoded.duration, encoded.time_base = packet.duration, packet.time_base
            super().write(encoded)


def pass_through(container: OutputContainer, kind: Container, track: Stream) -> Copy | None:
    """What takes the track's packets, or None if it is left out."""
    if kind.audio and _can_hold(kind.muxer, track):
        return Copy(container, track)
    about = f"{track.type} track {track.index}"
    if kind.audio is None or track.type not in ("audio", "subtitle"):
        log.warning("%s is left out: %s cannot hold it", about, kind.muxer)
        return None
    is_sound, decoder = track.type == "audio", track.codec_context
    encoder = kind.audio if is_sound else kind.subtitle
    if not encoder or not decoder or not (is_sound or decoder.codec.text_sub):
        raise InputError(f"{kind.muxer} cannot hold this video's {about}: write a .mkv")
    log.info("%s is converted to %s: %s cannot hold %s", about, encoder, kind.muxer, decoder.name)
    return (_Sound if is_sound else _Subtitles)(container, track, encoder)


def _can_hold(muxer: str, track: Stream) -> bool:
    """Only writing a header tells: muxers claim codecs that they then refuse."""
    try:
        with av.open(io.BytesIO(), "w", muxer) as trial:
            trial.add_stream_from_template(track, opaque=True)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    # MPEG-TS takes anything, as private data that nothing can play.
    playable = ("aac", "ac3", "eac3", "dts", "mp2", "mp3", "opus", "dvb_subtitle", "h264", "hevc")
    return muxer != "mpegts" or (
        track.codec_context is not None and track.codec_context.codec.canonical_name in playable
    )
