"""Decodes a video's picture, and sets its other packets aside for the writer."""

from collections import deque
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from engine.errors import InputError, one_line
from engine.media.formats import DEMUXERS, Y4M, container_for
from engine.media.video.y4m import BUFFER_BYTES, Inlet
from engine.support.arrays import check_size

TRUNCATION_SECONDS = 0.25
FRAME_THREADED = "h264", "hevc", "prores"  # whose last packet in time always gives a frame


class VideoReader:
    def __init__(self, path: Path, *, nvdec: bool = False, live: bool = False) -> None:
        self._inlet = Inlet(path) if container_for(path).muxer == Y4M else None
        self.container = _open_y4m(self._inlet) if self._inlet else _open(path, nvdec)
        cover_art = av.stream.Disposition.attached_pic
        videos = [s for s in self.container.streams.video if cover_art not in s.disposition]
        if not videos or not videos[0].codec_context:
            self.close()
            raise InputError("it has no video track that can be decoded")
        self.stream = videos[0]
        if nvdec and not self.stream.codec_context.is_hwaccel:
            self.close()
            raise InputError("NVDEC cannot decode this video's codec")
        self.stream.codec_context.options = {"err_detect": "explode"}
        codec = self.stream.codec_context.codec.canonical_name
        self._has_frame_threads = codec in FRAME_THREADED and not (live or nvdec)
        if self._has_frame_threads:  # each of which holds one frame back
            self.stream.thread_type = "AUTO"
        # For each frame, and then for the end, the other tracks' packets that came before it.
        self.passed: deque[list[av.Packet[Any]]] = deque()

    @property
    def frame_count(self) -> int | None:
        return self.stream.frames or None

    def frames(self) -> Iterator[av.VideoFrame]:
        check_size(self.stream.width, self.stream.height)
        end_seconds, end_byte, count, others = 0.0, 0, 0, list[Any]()
        last_sent = last_decoded = -inf  # timestamps
        # Transport streams that were joined count as corrupt at the joins; the decoder will know.
        may_be_joined = self.container.format.name == "mpegts"
        for packet in self.container.demux():
            if packet.is_corrupt and not may_be_joined:
                raise InputError(f"corrupt or truncated video, after frame {count}")
            if packet.pts is not None and packet.time_base:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                end_seconds = max(end_seconds, float(end))
            end_byte = max(end_byte, (packet.pos or 0) + packet.size)
            if packet.stream is not self.stream:
                others += [packet] if packet.size else []
                continue
            if packet.pts is not None and not packet.is_discard:
                last_sent = max(last_sent, packet.pts)
            for frame in self.stream.decode(packet):
                if frame.is_corrupt:
                    raise InputError(f"corrupt video, at frame {count}")
                self.passed.append(others)
                count, others = count + 1, []
                frame.pts = frame.best_effort_timestamp
                if frame.pts is not None:  # a frame's second field may have a packet of its own
                    last_decoded = max(last_decoded, frame.pts + 0.75 * frame.duration)
                yield frame
        # PyAV drops an error that comes as the threads are drained, and the frames behind it.
        if self._has_frame_threads and count and last_sent > last_decoded:
            raise InputError(f"corrupt video, after frame {count}")
        self.passed.append(others)
        self._check_complete(count, end_seconds, end_byte)

    def _check_complete(self, count: int, end_seconds: float, end_byte: int) -> None:
        """A demuxer takes a file that was cut short for one that has ended."""
        if not count:
            raise InputError("corrupt video: it has no frames")
        if self._inlet and self._inlet.position > end_byte:
            raise InputError(f"truncated video: it ends within frame {count + 1}")
        seconds = (self.container.duration or 0) / av.time_base
        if end_seconds and end_seconds < seconds - max(TRUNCATION_SECONDS, 2 * end_seconds / count):
            raise InputError(f"truncated video: it ends at {end_seconds:.1f} s of {seconds:.1f} s")

    def close(self) -> None:
        self.container.close()
        if self._inlet:
            self._inlet.close()


def _open_y4m(inlet: Inlet) -> InputContainer:
    options = {"probesize": "32"}  # its header says all, and probing would hold frames back
    try:
        return av.open(inlet, "r", Y4M, container_options=options, buffer_size=BUFFER_BYTES)
    except av.FFmpegError as error:
        inlet.close()
        raise InputError("not a Y4M stream: give ffmpeg -f yuv4mpegpipe") from error


def _open(path: Path, nvdec: bool) -> InputContainer:
    # The name is never a URL or a pattern, and the file cannot be a playlist of other ones.
    options = {"protocol_whitelist": "file", "format_whitelist": DEMUXERS}
    hardware = HWAccel("cuda", allow_software_fallback=False) if nvdec else None
    try:
        return av.open(
            f"file:{path}",
            "r",
            container_options=options,
            metadata_errors="replace",
            hwaccel=hardware,
        )
    except (av.FFmpegError, RuntimeError) as error:
        if nvdec:
            raise InputError(f"cannot decode with NVDEC: {one_line(error)}") from error
        raise
