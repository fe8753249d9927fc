"""Encodes frames into one track, each at its own size and time, with its own colours."""

import logging
import os
from fractions import Fraction
from typing import Any

import av
import av.filter
from av.codec.codec import find_best_pix_fmt_of_list
from av.container import OutputContainer

from engine.errors import InputError, one_line
from engine.media.formats import Y4M
from engine.media.video.frames import convert, display_matrix, planar_format, plane_arrays

log = logging.getLogger(__name__)

BT601, LIMITED_RANGE = 6, 1
# These announce a new size in the stream itself.
RESIZABLE = ("h264", "hevc", "vp9", "av1", "prores")


class Encoder:
    def __init__(
        self,
        container: OutputContainer,
        source: av.VideoStream,
        first: av.VideoFrame,
        name: str,
        options: dict[str, str],
    ) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # it has no option for silence
        self._container, self._source, self._options = container, source, options
        self._time_base = source.time_base or Fraction(1, 1000)
        # These store a frame for every tick.
        if container.format.name in ("avi", Y4M) and source.guessed_rate:
            self._time_base = 1 / source.guessed_rate
        try:
            stream = container.add_stream(name, source.guessed_rate)
        except ValueError as error:
            raise InputError(f"{container.format.name} cannot hold video from {name}") from error
        assert isinstance(stream, av.VideoStream)
        self._stream, self._context = stream, stream.codec_context
        stream.time_base = self._time_base
        stream.set_display_matrix(display_matrix(first))
        stream.metadata.update(source.metadata)
        if name.startswith(("libx265", "hevc")) and container.format.name in ("mp4", "mov"):
            self._context.codec_tag = "hvc1"  # the only one that Apple's players take
        self._open(first)
        self._durations: dict[int | None, int] = {}
        self._last_pts: int | None = None
        self._last_dts: int | None = None
        self._needs_even_steps = container.format.name == Y4M

    def encode(self, frame: av.VideoFrame) -> None:
        if (frame.width, frame.height) != (self._context.width, self._context.height):
            self._reopen(frame)
        pts, duration = self._timing(frame)
        frame = self._in_encoders_format(frame)
        frame.pict_type = av.video.frame.PictureType.NONE  # the encoder places its own key frames
        frame.pts, frame.time_base, self._durations[pts] = pts, self._time_base, duration
        self._mux(self._context.encode(frame))

    def flush(self) -> None:
        self._mux(self._context.encode(None))

    def _open(self, frame: av.VideoFrame) -> None:
        context, source = self._context, self._source
        context.options = dict(self._options)
        context.width, context.height = frame.width, frame.height
        context.pix_fmt = _encoded_format(frame, context.codec)
        context.time_base, context.thread_type = self._time_base, "AUTO"
        if self._container.format.name == "avi":  # it cannot say when a reordered frame is shown
            context.max_b_frames = 0
        if source.sample_aspect_ratio:
            context.sample_aspect_ratio = source.sample_aspect_ratio
            if source.sample_aspect_ratio != 1 and not self._can_state_aspect():
                raise InputError(
                    f"{context.name} in {self._container.format.name} cannot say that this video's"
                    " pixels are not square: use h264, or write a .mp4 or a .mov"
                )
        if frame.interlaced_frame:
            context.field_order = source.codec_context.field_order
            context.options["flags"] = "+ildct"
        context.color_primaries, context.color_trc = frame.color_primaries, frame.color_trc
        context.colorspace, context.color_range = self._coding(frame)
        try:
            context.open()
        except av.FFmpegError as error:
            settings = ", ".join(f"{name} {value}" for name, value in self._options.items())
            needs = " (it needs an NVIDIA GPU and driver)" * context.name.endswith("nvenc")
            raise InputError(
                f"{context.name} cannot encode {frame.width}×{frame.height} {context.pix_fmt}"
                f" with {settings or 'its defaults'}{needs}: {one_line(error)}"
            ) from error

    def _can_state_aspect(self) -> bool:
        """PyAV tells it to the encoder alone, and only some muxers look there."""
        in_stream = self._context.codec.canonical_name in ("h264", "hevc")
        return in_stream or self._container.format.name in ("mp4", "mov", Y4M)

    def _reopen(self, frame: av.VideoFrame) -> None:
        old = self._context
        if old.codec.canonical_name not in RESIZABLE:
            raise InputError(
                f"the size changes from {old.width}×{old.height} to {frame.width}×{frame.height},"
                f" which only {', '.join(RESIZABLE)} can follow"
            )
        self.flush()
        context = av.CodecContext.create(old.codec, "w")
        assert isinstance(context, av.VideoCodecContext)
        self._context, context.framerate, context.bit_rate = context, old.framerate, 0
        self._open(frame)

    def _timing(self, frame: av.VideoFrame) -> tuple[int, int]:
        """The frame's own timestamp, unless there is none or they run backwards; its duration."""
        ticks = (frame.time_base or self._time_base) / self._time_base
        duration, last = round(frame.duration * ticks), self._last_pts
        if frame.pts is not None:
            pts = round(frame.pts * ticks)
        else:
            pts = 0 if last is None else last + duration
        if self._needs_even_steps and last is not None and pts != last + 1:
            log.warning("Y4M has a constant frame rate, so this video's uneven timing is lost")
            self._needs_even_steps = False
        self._last_pts = pts if last is None else max(pts, last + 1)
        return self._last_pts, duration

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.stream = self._stream
            packet.duration = self._durations.pop(packet.pts, 0)
            if packet.dts is not None and self._last_dts is not None:  # a new encoder starts early
                packet.dts = max(packet.dts, self._last_dts + 1)
            self._last_dts = packet.dts
            self._container.mux(packet)

    def _coding(self, frame: av.VideoFrame) -> tuple[int, int]:
        """The matrix and range to encode with: the source's, or BT.601 limited if it was RGB."""
        was_rgb = frame.format.is_rgb or frame.format.has_palette
        if was_rgb and not av.VideoFormat(str(self._context.pix_fmt)).is_rgb:
            return BT601, LIMITED_RANGE
        return frame.colorspace, frame.color_range

    def _in_encoders_format(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._context.name == "gif":
            return _with_own_palette(frame)
        wanted = av.VideoFormat(str(self._context.pix_fmt))
        if _has_alpha(frame.format) and not _has_alpha(wanted):
            planar = convert(frame, planar_format(frame.format))
            if plane_arrays(planar)[-1].min() < (1 << planar.format.components[0].bits) - 1:
                raise InputError("this video has transparency: write a .gif, or use ffv1 or prores")
        frame.colorspace, frame.color_range = self._coding(frame)
        return convert(frame, wanted.name)


def _has_alpha(pixels: av.VideoFormat) -> bool:
    return any(component.is_alpha for component in pixels.components)


def _encoded_format(frame: av.VideoFrame, codec: av.Codec) -> str:
    """The source's own pixel format, or else the nearest that the encoder has."""
    if codec.name == "gif":
        return "pal8"
    own, offered = planar_format(frame.format), list(codec.video_formats or ())
    for_playing = codec.canonical_name in ("h264", "hevc", "vp9", "av1")
    if not own.startswith("yuv") and codec.name != "ffv1" and codec.canonical_name != "prores":
        own = "yuv420p10le" if frame.format.components[0].bits > 8 else "yuv420p"
    if for_playing:
        offered = [f for f in offered if f.name.startswith("yuv") and not _has_alpha(f)]
    if codec.canonical_name in ("h264", "hevc") and (frame.width % 2 or frame.height % 2):
        offered = [f for f in offered if f.chroma_width(2) == f.chroma_height(2) == 2]
    best = find_best_pix_fmt_of_list(offered, own, _has_alpha(av.VideoFormat(own)))[0]
    return best.name if best else own


def _with_own_palette(frame: av.VideoFrame) -> av.VideoFrame:
    """The GIF encoder's fixed palette would turn skin into bands."""
    frame = convert(frame, "bgra")
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 100)
    )
    split, make, use = graph.add("split"), graph.add("palettegen"), graph.add("paletteuse")
    graph.link_nodes(source, split, use, graph.add("buffersink"))
    split.link_to(make, 1, 0)
    make.link_to(use, 0, 1)
    graph.configure()
    graph.vpush(frame)
    graph.vpush(None)
    return graph.vpull()
