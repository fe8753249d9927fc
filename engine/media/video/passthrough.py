"""Sound, subtitles and the rest: copied as they are wherever the output can hold them."""

import mimetypes
from typing import Any

import av
from av.container import OutputContainer

from engine.errors import InputError
from engine.media.formats import QUICKTIME
from engine.media.video.containers import codecs_of, is_cover, trial_output

BITS_A_CHANNEL = 96_000
USUAL_RATE = 48_000
# These write no header without a picture, and hold only this sound.
NEEDS_VIDEO = {"mxf": ("pcm_s16le", "pcm_s24le"), "dv": ("pcm_s16le",), "amv": ("adpcm_ima_amv",)}


class Copy:
    def __init__(self, container: OutputContainer, track: Any, encoder: str | None = None) -> None:
        self._container = container
        self._stream = self._add(track, encoder)
        self._stream.metadata.update(track.metadata)
        self._stream.disposition = track.disposition

    def _add(self, track: Any, encoder: Any) -> Any:
        stream = self._container.add_stream_from_template(track, opaque=True)
        if self._container.format.name == "avi" and track.name.startswith(("mp3", "ac3")):
            # The demuxer's value would make the muxer count these packets' time in bytes.
            stream.codec_context.options = {"block_align": "0"}
            stream.codec_context.open()
        return stream

    def write(self, packet: Any) -> None:
        packet.stream = self._stream
        self._container.mux(packet)

    def flush(self) -> None:
        pass


class _Sound(Copy):
    def _add(self, track: Any, encoder: Any) -> Any:
        self._source, rates = track, av.Codec(encoder, "w").audio_rates
        own, channels = track.codec_context.rate, track.codec_context.channels
        rate = own if not rates or own in rates else USUAL_RATE
        return self._container.add_stream(
            encoder, rate, layout=f"{channels}c", bit_rate=BITS_A_CHANNEL * channels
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
        if lines := self._source.codec_context.decode2(packet):
            encoded = self._stream.codec_context.encode_subtitle(lines)
            encoded.pts = encoded.dts = packet.pts
            encoded.duration, encoded.time_base = packet.duration, packet.time_base
            super().write(encoded)


def pass_through(
    container: OutputContainer, track: Any, first_packets: list[Any], notes: list[str]
) -> Copy | None:
    """What takes the track's packets, if anything needs to."""
    muxer, kind = container.format.name, codecs_of(container)
    about = f"{track.type} track {track.index}"
    if track.type == "data" and ("timecode" in track.metadata or _holds_chapters(track)):
        return None  # the muxer makes these anew
    if is_cover(track) and muxer == "matroska":
        _attach(container, track, first_packets)
        notes.append("its cover picture is kept without the edit")
        return None
    is_held = bool(kind.audio) and _can_hold(muxer, track)
    if is_cover(track):
        about, is_held = "its cover picture", is_held and muxer == "mp4"
    if is_held:
        notes += [f"{about} is kept without the edit"] * (track.type == "video")
        return Copy(container, track)
    if kind.audio is None or track.type not in ("audio", "subtitle"):
        handler = track.metadata.get("handler_name") if track.type == "data" else None
        about += f" ({handler})" if handler else ""
        notes.append(f"{about} is left out: it cannot be written to {muxer}")
        return None
    is_sound, decoder = track.type == "audio", track.codec_context
    encoder = kind.audio if is_sound else kind.subtitle
    if not encoder or not decoder or not (is_sound or decoder.codec.text_sub):
        raise InputError(f"{muxer} cannot hold this video's {about}: write a .mkv")
    notes.append(f"{about} is converted to {encoder}: {muxer} cannot hold {decoder.name}")
    return (_Sound if is_sound else _Subtitles)(container, track, encoder)


def _holds_chapters(track: Any) -> bool:
    return track.discard == av.stream.Discard.all and bool(track.container.chapters())


def _attach(container: OutputContainer, cover: Any, packets: list[Any]) -> None:
    """Matroska would make a video track of it."""
    mimetype = cover.metadata.get("mimetype") or f"image/{cover.name.replace('mjpeg', 'jpeg')}"
    name = cover.metadata.get("filename") or f"cover{mimetypes.guess_extension(mimetype)}"
    content = b"".join(bytes(packet) for packet in packets if packet.stream is cover)
    container.add_attachment(name, mimetype, content).metadata.update(cover.metadata)


def _can_hold(muxer: str, track: Any) -> bool:
    if track.type == "data" and muxer in QUICKTIME and track.name != "bin_data":
        return False  # FFmpeg would write a track with no valid description
    if muxer == "rtsp":  # it announces each track, and a transport stream's AAC has no header
        return track.type == "audio" and track.name == "aac" and bool(track.codec_context.extradata)
    try:
        with trial_output(muxer) as trial:
            if muxer in NEEDS_VIDEO and track.type != "video":
                return track.type == "audio" and track.name in NEEDS_VIDEO[muxer]
            trial.add_stream_from_template(track, opaque=True)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    # MPEG-TS takes anything, as private data that nothing can play.
    playable = ("aac", "ac3", "eac3", "dts", "mp2", "mp3", "opus", "dvb_subtitle", "h264", "hevc")
    if muxer == track.container.format.name:
        return True
    return muxer != "mpegts" or (
        track.codec_context is not None and track.codec_context.codec.canonical_name in playable
    )
