"""Encodes frames into one track, each at its own size and time, with its own colours."""

from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer

from engine.errors import InputError
from engine.media.formats import QUICKTIME, Y4M
from engine.media.video.containers import has_flag
from engine.media.video.encoding import Encoding, own_codec
from engine.media.video.frames import convert, display_matrix, has_alpha, is_transparent
from engine.media.video.gif import Palettes
from engine.media.video.side_data import side_data_names
from engine.media.video.tags import handler_of, own_tags

# These announce a new size in the stream itself.
RESIZABLE = "h264", "hevc", "vp9", "av1", "prores", "mpeg2video"
ONE_RATE = (
    "avi",
    "mxf",
    "dv",
    "rm",
    "swf",
    "h264",
    "hevc",
    Y4M,
)  # these store a frame for every tick


class Encoder:
    def __init__(
        self,
        container: OutputContainer,
        source: av.VideoStream,
        first: av.VideoFrame,
        encoding: Encoding,
        notes: list[str],
    ) -> None:
        self._container, self._source, self._encoding = container, source, encoding
        self._notes, muxer = notes, container.format.name
        self._time_base: Any = source.time_base or Fraction(1, 1000)
        if muxer in ONE_RATE and source.guessed_rate:
            self._time_base = 1 / source.guessed_rate
        self._stream, self._context = self._add_track(first)
        self._stream.time_base, self._stream.disposition = self._time_base, source.disposition
        if aspect := source.sample_aspect_ratio:
            self._stream.codec_context.sample_aspect_ratio = aspect
        self._stream.set_display_matrix(display_matrix(first))
        self._stream.metadata.update(own_tags(source) | handler_of(source))
        for track in source.container.streams.data:  # the muxer makes a new track from these
            if "timecode" in track.metadata:
                tags = {"timecode", "reel_name"} & track.metadata.keys()
                self._stream.metadata.update({tag: track.metadata[tag] for tag in tags})
        if encoding.encoder.canonical_name == "hevc" and muxer in QUICKTIME:
            self._stream.codec_context.codec_tag = "hvc1"  # the only one that Apple's players take
        if encoding.name == "rawvideo":  # its encoder would give a tag that only NUT knows
            self._context.codec_tag = source.codec_context.codec_tag
        bits, own_bits = (f.components[0].bits for f in (self._context.format, first.format))
        if encoding.name == "prores" and bits < own_bits:  # its decoder would not tell
            notes.append(f"it is encoded with {bits} bits, and was decoded with {own_bits}")
        self._timings: dict[int | None, tuple[int, int]] = {}  # by the time that the encoder has
        self._count, self._palettes = 0, Palettes(dither=own_codec(source) != "gif")
        self._last_pts: int | None = None
        self._last_dts: int | None = None
        self._needs_even_steps = muxer in (Y4M, "mxf", "dv")

    def encode(self, frame: av.VideoFrame) -> None:
        if (frame.width, frame.height) != (self._context.width, self._context.height):
            self._reopen(frame)
        pts, duration = self._timing(frame)
        frame = self._in_encoders_format(frame)
        frame.pict_type = av.video.frame.PictureType.NONE  # the encoder places its own key frames
        frame.pts = self._count if self._encoding.counts_frames else pts
        frame.time_base, self._timings[frame.pts] = self._context.time_base, (pts, duration)
        self._count += 1
        self._mux(self._context.encode(frame))

    def flush(self) -> None:
        self._mux(self._context.encode(None), is_last=True)

    def _add_track(self, first: av.VideoFrame) -> tuple[Any, Any]:
        source, encoding, container = self._source, self._encoding, self._container
        is_alike = (
            encoding.name == own_codec(source) and encoding.pix_fmt == source.codec_context.pix_fmt
        )
        if not (is_alike and encoding.name in RESIZABLE) or any(
            "Dolby" in name for name in side_data_names(first)
        ):
            track = container.add_stream(encoding.codec.encoder, source.guessed_rate)
            return track, encoding.open(source, first, self._time_base, track.codec_context)
        # Only a copied track keeps what its container says of it: HDR, a crop or a projection.
        context: Any = av.CodecContext.create(encoding.encoder, "w")
        if has_flag(container, av.format.Flags.global_header):
            context.flags |= av.codec.context.Flags.global_header
        encoding.open(source, first, self._time_base, context)
        track = container.add_stream_from_template(source, opaque=True)
        for name in ("extradata", "framerate", "reorder_depth", "width", "height"):
            setattr(track.codec_context, name, getattr(context, name))
        if encoding.name == "prores":
            track.codec_context.codec_tag = context.codec_tag
        return track, context

    def _reopen(self, frame: av.VideoFrame) -> None:
        old = self._context
        if old.codec.canonical_name not in RESIZABLE:
            raise InputError(
                f"the size changes from {old.width}×{old.height} to {frame.width}×{frame.height},"
                f" which only {', '.join(RESIZABLE)} can follow"
            )
        self.flush()
        self._context = self._encoding.open(self._source, frame, self._time_base)

    def _timing(self, frame: av.VideoFrame) -> tuple[int, int]:
        """The frame's own timestamp, unless there is none or they run backwards; its duration."""
        ticks = (frame.time_base or self._time_base) / self._time_base
        duration, last = round(frame.duration * ticks), self._last_pts
        if frame.pts is not None:
            pts = round(frame.pts * ticks)
        else:
            pts = 0 if last is None else last + duration
        if self._needs_even_steps and last is not None and pts != last + 1:
            muxer = self._container.format.name
            self._notes.append(f"{muxer} has a constant frame rate, so the uneven timing is lost")
            self._needs_even_steps = False
        self._last_pts = pts if last is None else max(pts, last + 1)
        return self._last_pts, duration

    def _mux(self, packets: list[Any], is_last: bool = False) -> None:
        for packet in packets:
            packet.stream, packet.time_base = self._stream, self._time_base
            packet.pts, packet.duration = self._timings.pop(packet.pts, (packet.pts, 0))
            # x265 leaves it undefined in a clip that is too short to be reordered.
            if self._encoding.counts_frames or (is_last and self._count <= 2):
                packet.dts = packet.pts
            if packet.dts is not None and self._last_dts is not None:  # a new encoder starts early
                packet.dts = max(packet.dts, self._last_dts + 1)
            self._last_dts = packet.dts
            self._container.mux(packet)

    def _in_encoders_format(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._encoding.name == "gif":
            return self._palettes.applied(frame)
        if not has_alpha(self._context.format) and is_transparent(frame):
            raise InputError("this video has transparency: write a .gif, or use ffv1 or prores")
        frame.colorspace, frame.color_range = self._encoding.colour_coding(frame)
        return convert(frame, self._encoding.pix_fmt)
