"""Videos, through PyAV: the picture is edited, and everything else passes through."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.filter
import numpy as np
from av.container import InputContainer, OutputContainer
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import Interpolation, VideoReformatter

from engine.arrays import Picture, check_size
from engine.errors import InputError
from engine.media.formats import DEMUXERS, ENCODERS, VIDEO_FORMATS

TRUNCATION_SECONDS = 0.25
# Without these, swscale takes a fast path that shifts every colour by a level or two.
ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class VideoReader:
    """Yields upright RGB pictures, and keeps in `passed` all that the writer needs with them."""

    def __init__(self, path: Path) -> None:
        # The name is never a URL or a pattern, and the file cannot be a playlist of other ones.
        options = {"protocol_whitelist": "file", "format_whitelist": DEMUXERS}
        self.container: InputContainer = av.open(
            f"file:{path}", "r", container_options=options, metadata_errors="replace"
        )
        cover_art = av.stream.Disposition.attached_pic
        videos = [s for s in self.container.streams.video if cover_art not in s.disposition]
        if not videos or not videos[0].codec_context:
            self.container.close()
            raise InputError("it has no video track that can be decoded")
        self.stream = videos[0]
        self.stream.codec_context.options = {"err_detect": "explode"}
        self.passed: deque[av.VideoFrame | av.Packet[Any]] = deque()
        self._to_rgb = VideoReformatter()

    def pictures(self) -> Iterator[Picture]:
        check_size(self.stream.width, self.stream.height)
        end_seconds, count = 0.0, 0
        for packet in self.container.demux():
            if packet.is_corrupt:
                raise InputError(f"corrupt or truncated video, after frame {count}")
            if packet.pts is not None and packet.time_base:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                end_seconds = max(end_seconds, float(end))
            if packet.stream is not self.stream:
                if packet.size:
                    self.passed.append(packet)
                continue
            for frame in self.stream.decode(packet):
                if frame.is_corrupt:
                    raise InputError(f"corrupt video, at frame {count}")
                count += 1
                self.passed.append(frame)
                rgb = _convert(self._to_rgb, frame, _rgb_format(frame))
                yield np.rot90(rgb.to_ndarray(), _quarter_turns(frame))
        self._check_complete(count, end_seconds)

    def _check_complete(self, count: int, end_seconds: float) -> None:
        """A demuxer takes a file that was cut short for one that has ended."""
        if not count:
            raise InputError("corrupt video: it has no frames")
        seconds = (self.container.duration or 0) / av.time_base
        if end_seconds and end_seconds < seconds - max(TRUNCATION_SECONDS, 2 * end_seconds / count):
            raise InputError(f"truncated video: it ends at {end_seconds:.1f} s of {seconds:.1f} s")

    def close(self) -> None:
        self.container.close()


class VideoWriter:
    def __init__(self, path: Path, reader: VideoReader) -> None:
        self._reader = reader
        muxer, self._codec = VIDEO_FORMATS[path.suffix.lower()]
        self._container: OutputContainer = av.open(f"file:{path}", "w", format=muxer)
        self._time_base = reader.stream.time_base or Fraction(1, 1000)
        if muxer == "avi" and reader.stream.guessed_rate:  # it stores a frame for every tick
            self._time_base = 1 / reader.stream.guessed_rate
        self._from_rgb = VideoReformatter()
        self._stream: av.VideoStream | None = None
        self._copies: dict[int, av.stream.Stream] = {}
        self._durations: dict[int | None, int] = {}
        self._last_pts: int | None = None

    def write(self, picture: Picture | None) -> None:
        """Write the next frame: `picture`, or the source's own frame if it is None."""
        packets = []
        while isinstance(item := self._reader.passed.popleft(), av.Packet):
            packets.append(item)
        self._stream = self._stream or self._start(item)
        for packet in packets:
            self._copy(packet)
        frame = item if picture is None else self._replace(item, picture)
        if self._codec == "gif":
            frame = _with_own_palette(frame)
        frame.pict_type = av.video.frame.PictureType.NONE  # the encoder places its own key frames
        self._stamp(frame, item)
        self._encode(frame)

    def finish(self) -> None:
        self._encode(None)
        for packet in self._reader.passed:
            assert isinstance(packet, av.Packet)
            self._copy(packet)

    def close(self) -> None:
        self._container.close()

    def _stamp(self, frame: av.VideoFrame, source: av.VideoFrame) -> None:
        """Give it the source's timestamp, unless there is none or they run backwards."""
        ticks = (source.time_base or self._time_base) / self._time_base
        duration, last = round(source.duration * ticks), self._last_pts
        if (stamp := source.best_effort_timestamp) is not None:
            pts = round(stamp * ticks)
        else:
            pts = 0 if last is None else last + duration
        frame.pts = self._last_pts = pts if last is None else max(pts, last + 1)
        frame.time_base = self._time_base
        self._durations[frame.pts] = duration

    def _encode(self, frame: av.VideoFrame | None) -> None:
        assert self._stream is not None
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)

    def _copy(self, packet: "av.Packet[Any]") -> None:
        if (stream := self._copies.get(packet.stream.index)) is not None:
            packet.stream = stream
            self._container.mux(packet)

    def _start(self, first: av.VideoFrame) -> av.VideoStream:
        source, container = self._reader.stream, self._container
        stream = container.add_stream(self._codec, source.guessed_rate, ENCODERS[self._codec])
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.width, encoder.height = first.width, first.height
        encoder.pix_fmt = _encoded_format(first, encoder.codec)
        encoder.time_base = stream.time_base = self._time_base
        encoder.thread_type = "AUTO"
        if container.format.name == "avi":  # it cannot say when a reordered frame is shown
            encoder.max_b_frames = 0
        if source.sample_aspect_ratio:
            encoder.sample_aspect_ratio = source.sample_aspect_ratio
        encoder.color_primaries, encoder.color_trc = first.color_primaries, first.color_trc
        encoder.colorspace, encoder.color_range = _colour_coding(first)
        if (matrix := first.side_data.get(SideData.DISPLAYMATRIX)) is not None:
            stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
        stream.metadata.update(source.metadata)
        container.metadata.update(self._reader.container.metadata)
        container.set_chapters(self._reader.container.chapters())
        for track in self._reader.container.streams:
            if track is not source and track.type != "data":
                self._copies[track.index] = self._add_copy(track)
        return stream

    def _add_copy(self, track: av.stream.Stream) -> av.stream.Stream:
        try:
            copy = self._container.add_stream_from_template(track, opaque=True)
        except ValueError as error:
            raise InputError(
                f"{self._container.format.name} cannot hold this video's {track.type} track"
                f" {track.index}: write a .mkv"
            ) from error
        copy.metadata.update(track.metadata)
        copy.disposition = track.disposition
        return copy

    def _replace(self, source: av.VideoFrame, picture: Picture) -> av.VideoFrame:
        assert self._stream is not None
        stored = np.ascontiguousarray(np.rot90(picture, -_quarter_turns(source)))
        if self._codec == "gif" and stored.dtype == np.uint8:
            alpha = source.to_ndarray(format="rgba")[..., 3]
            return av.VideoFrame.from_ndarray(np.dstack([stored, alpha]), format="rgba")
        frame = av.VideoFrame.from_ndarray(stored, format=_rgb_format(source))
        if self._codec == "gif":
            return frame
        frame.colorspace, frame.color_range = _colour_coding(source)
        return _convert(self._from_rgb, frame, self._stream.pix_fmt)


def _convert(converter: VideoReformatter, frame: av.VideoFrame, to: str | None) -> av.VideoFrame:
    # 16-bit RGB is accurate as it is, and swscale's full-chroma path garbles it.
    interpolation = Interpolation.BILINEAR if to == "rgb48le" else ACCURATE
    return converter.reformat(frame, format=to, interpolation=interpolation)


def _rgb_format(frame: av.VideoFrame) -> str:
    return "rgb48le" if frame.format.components[0].bits > 8 else "rgb24"


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90)


def _colour_coding(frame: av.VideoFrame) -> tuple[int, int]:
    """The matrix and range to encode with: the source's, or BT.601 limited if it was RGB."""
    if frame.format.is_rgb or frame.format.has_palette:
        return 6, 1
    return frame.colorspace, frame.color_range


def _encoded_format(frame: av.VideoFrame, codec: av.Codec) -> str:
    """The source's own pixel format, or else the nearest that the encoder has."""
    if codec.name == "gif":
        return "pal8"
    even = frame.width % 2 == frame.height % 2 == 0  # halved chroma needs even sides
    depth = "10le" if _rgb_format(frame) == "rgb48le" else ""
    own = frame.format.name
    if even and own.startswith("yuv") and own in {f.name for f in codec.video_formats or ()}:
        return own
    return ("yuv420p" if even else "yuv444p") + depth


def _with_own_palette(frame: av.VideoFrame) -> av.VideoFrame:
    """The GIF encoder's fixed palette would turn skin into bands."""
    frame = frame.reformat(format="bgra")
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
