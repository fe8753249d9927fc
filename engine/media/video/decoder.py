"""Decodes a video's picture, and sets its other packets aside for the writer."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from math import inf
from pathlib import Path
from threading import Event
from typing import Any

import av
from av.container import InputContainer

from engine.errors import InputError
from engine.media.formats import Y4M
from engine.media.video.containers import BUFFER_BYTES, has_flag, main_track, open_video
from engine.media.video.gif import check_whole
from engine.media.video.joins import in_one_timeline
from engine.media.video.nvdec import TAGS, Nvdec
from engine.media.video.y4m import Inlet, is_y4m
from engine.support.arrays import check_size

TRUNCATION_SECONDS = 0.25
FRAME_THREADED = "h264", "hevc", "prores"  # whose last packet in time always gives a frame
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore the alpha
OPENING_PACKETS = 3
TS_PACKET_BYTES = 188, 192, 204


class VideoReader:
    """With `stop`, a stream that waits for its next frame ends when that is set."""

    _inlet: Inlet | None = None

    def __init__(
        self, path: Path, *, nvdec: bool = False, live: bool = False, stop: Event | None = None
    ) -> None:
        self.path, self.notes = path, list[str]()
        with ExitStack() as opened:
            self.container = self._open(opened, path, stop)
            stream = main_track(self.container)
            if not stream or not stream.codec_context:
                raise InputError("it has no video track that can be decoded")
            if nvdec and _alpha_decoder(stream):
                raise InputError("NVDEC cannot decode this video's transparency")
            self.stream, self._nvdec = stream, Nvdec(stream) if nvdec else None
            self._decoder = self._nvdec.decoder if self._nvdec else decoder_of(stream)
            self.close = opened.pop_all().close
        codec = stream.codec_context.codec.canonical_name
        self._has_frame_threads = codec in FRAME_THREADED and not (live or nvdec)
        if self._has_frame_threads:  # each of which holds one frame back
            self._decoder.thread_type = "AUTO"
        # For each frame, and then for the end, the other tracks' packets that came before it.
        self.passed: deque[list[av.Packet[Any]]] = deque()

    @property
    def frame_count(self) -> int | None:
        return self.stream.frames or None

    @property
    def sheds(self) -> bool:
        """Whether its frames come at their own pace, so that a late one has to be dropped."""
        return False

    @property
    def dropped(self) -> int:
        """How many frames were never decoded, for that reason."""
        return 0

    def frames(self) -> Iterator[av.VideoFrame]:
        check_size(self.stream.codec_context.width, self.stream.codec_context.height)
        end_seconds, end_byte, count, others = 0.0, 0, 0, list[Any]()
        last_sent = last_decoded = -inf  # timestamps
        for packet in chain(self._packets(), [None]):
            if packet is not None:
                # Streams that were joined count as corrupt at the joins; the decoder will know.
                if packet.is_corrupt and not self._may_be_joined:
                    raise InputError(f"corrupt or truncated video, after frame {count}")
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    end_seconds = max(end_seconds, float(end))
                end_byte = max(end_byte, (packet.pos or 0) + packet.size)
                if packet.stream is not self.stream:
                    others.append(packet)
                    continue
                if packet.pts is not None and not packet.is_discard:
                    last_sent = max(last_sent, packet.pts)
            for frame in self._decode(packet):
                if frame.is_corrupt:
                    raise InputError(f"corrupt video, at frame {count}")
                self.passed.append(others)
                count, others = count + 1, []
                # A frame's second field may have a packet of its own.
                if self._timed(frame).pts is not None:
                    last_decoded = max(last_decoded, frame.pts + 0.75 * frame.duration)
                yield frame
        # PyAV drops an error that comes as the threads are drained, and the frames behind it.
        if self._has_frame_threads and count and last_sent > last_decoded > -inf:
            raise InputError(f"corrupt video, after frame {count}")
        self.passed.append(others)
        self._check_complete(count, end_seconds, end_byte)

    def _open(self, opened: ExitStack, path: Path, stop: Event | None) -> InputContainer:
        if is_y4m(path):
            self._inlet = opened.enter_context(Inlet(path, stop))
            return opened.enter_context(_open_y4m(self._inlet))
        return opened.enter_context(open_video(path))

    def _decode(self, packet: Any) -> list[Any]:
        return (self._nvdec or self._decoder).decode(packet)

    def _timed(self, frame: av.VideoFrame) -> av.VideoFrame:
        frame.pts, frame.time_base = frame.best_effort_timestamp, self.stream.time_base
        return frame

    @property
    def _may_be_joined(self) -> bool:
        return has_flag(self.container, av.format.Flags.ts_discont)

    def _demuxed(self) -> Iterator[Any]:
        packets = (packet for packet in self.container.demux() if packet.size)
        tracks = len(self.container.streams.video) + len(self.container.streams.audio)
        return in_one_timeline(packets, tracks) if self._may_be_joined else packets

    def _packets(self) -> Iterator[Any]:
        """From the first key frame on. This also decides how strict the decoder is."""
        packets = self._demuxed()
        if self._inlet:
            return packets
        opening, own, skipped = [], list[Any](), 0
        for packet in packets:
            is_own = packet.stream is self.stream
            if is_own and not (own or packet.is_keyframe) and self._may_be_joined:
                skipped += 1
                continue
            opening.append(packet)
            own += [packet] * is_own
            if len(own) == OPENING_PACKETS:
                break
        if skipped:
            self.notes.append("left out: the frames before its first key frame, which cannot play")
        # A clip that was cut from an open GOP refers to frames that are gone, and still plays.
        times = [packet.pts for packet in own if packet.pts is not None]
        if not skipped and times[:1] == sorted(times)[:1]:
            self._decoder.options = {"err_detect": "explode"}
        return chain(opening, packets)

    def _check_complete(self, count: int, end_seconds: float, end_byte: int) -> None:
        """A demuxer takes a file that was cut short for one that has ended."""
        if not count:
            raise InputError("corrupt video: it has no frames")
        if self._inlet and self._inlet.position > end_byte:
            raise InputError(f"truncated video: it ends within frame {count + 1}")
        size = self.container.size if self.container.format.name == "mpegts" else None
        if size and all(size % packet for packet in TS_PACKET_BYTES):
            raise InputError(f"truncated video: it ends within a packet, at frame {count}")
        if "mov" in self.container.format.name.split(","):
            for track in self.container.streams.data:  # as a track is taken whose index was cut
                if track.duration and not track.name and not len(track.index_entries):
                    raise InputError(f"truncated video: track {track.index} has no index")
        if self.container.format.name == "gif":
            check_whole(self.path)
        if self.container.format.name == "asf" and not self.container.duration:
            self.notes.append("it does not state its length, so it may have been cut short")
        seconds = (self.container.duration or 0) / av.time_base
        if end_seconds and end_seconds < seconds - max(TRUNCATION_SECONDS, 2 * end_seconds / count):
            raise InputError(f"truncated video: it ends at {end_seconds:.1f} s of {seconds:.1f} s")


def _alpha_decoder(stream: av.VideoStream) -> str | None:
    has_alpha = any(key.lower() == "alpha_mode" for key in stream.metadata)
    return ALPHA_DECODERS.get(stream.codec_context.codec.canonical_name) if has_alpha else None


def decoder_of(stream: av.VideoStream) -> Any:
    if not (name := _alpha_decoder(stream)):
        return stream.codec_context
    decoder: Any = av.CodecContext.create(name, "r")
    for tag in TAGS:
        setattr(decoder, tag, getattr(stream.codec_context, tag))
    return decoder


def _open_y4m(inlet: Inlet) -> InputContainer:
    options = {"probesize": "32"}  # its header says all, and probing would hold frames back
    inlet.wait()  # here, since PyAV prints a traceback for an interrupt inside `read`
    try:
        return av.open(inlet, "r", Y4M, container_options=options, buffer_size=BUFFER_BYTES)
    except av.FFmpegError as error:
        raise InputError("not a Y4M stream: give ffmpeg -f yuv4mpegpipe") from error
