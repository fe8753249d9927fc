"""Reads a camera or a network stream, which cannot be paused or read again."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event
from typing import Any

import av
from av.container import InputContainer

from engine.errors import InputError, one_line
from engine.media.address import SOURCES, Address
from engine.media.formats import PIPE
from engine.media.video.decoder import VideoReader
from engine.support.arrays import check_size
from engine.support.backlog import Backlog

OPEN_SECONDS, STALL_SECONDS = 12.0, 5.0  # key frames are often ten seconds apart
PACKET_WAIT_SECONDS = 0.1  # a decoder that is further behind skips to the next key frame
OPTIONS = {
    "protocol_whitelist": ",".join([*SOURCES, "tls"]),  # and so no files
    # No playlist, which could lead anywhere, and which comes in bursts.
    "format_whitelist": "mpegts,flv,live_flv,rtsp,rtp,mpjpeg,mjpeg,matroska,nut,h264,hevc",
    "fpsprobesize": "0",  # the frames that it would count wait meanwhile
}
BY_SCHEME = {"udp": {"overrun_nonfatal": "1"}, "rtsp": {"rtsp_flags": "prefer_tcp"}}


class LiveReader(VideoReader):
    """A thread receives the packets, so that none waits unseen in a socket's buffer."""

    def __init__(self, address: Address, *, nvdec: bool = False, stop: Event | None = None) -> None:
        self._address, self._stop = address, stop
        self._backlog: Backlog[Any] | None = None
        super().__init__(PIPE, nvdec=nvdec, live=True)
        if address.is_camera and not self.container.streams.audio:
            self.notes.append("the camera gives no sound")

    @property
    def sheds(self) -> bool:
        return not self.container.duration  # a recording on a server will wait

    @property
    def dropped(self) -> int:
        return self._backlog.dropped if self._backlog else 0

    def frames(self) -> Iterator[av.VideoFrame]:
        """Packets get lost on a network, so damage is named and does not end the stream."""
        others, damaged = list[Any](), "some frames came damaged, or were lost on the way"
        for packet in self._due():
            if packet is not None and packet.stream is not self.stream:
                others.append(packet)
                continue
            frames, is_whole = [], False
            with suppress(av.InvalidDataError):
                frames = self._decode(packet)
                is_whole = not any(
                    part.is_corrupt for part in (*frames, packet) if part is not None
                )
            if not is_whole and damaged not in self.notes:
                self.notes.append(damaged)
            for frame in frames:
                check_size(frame.width, frame.height)
                self.passed.append(others)
                others = []
                yield self._timed(frame)
        self.passed.append(others)

    def _open(self, opened: ExitStack, path: Path, _: Event | None) -> InputContainer:
        address = self._address
        options = {} if address.is_camera else OPTIONS | BY_SCHEME.get(address.scheme, {})
        try:
            container = av.open(
                address.name,
                "r",
                address.scheme if address.is_camera else None,
                container_options=options,
                timeout=(OPEN_SECONDS, STALL_SECONDS),
            )
        except av.ExitError:
            raise InputError(f"no video came within {OPEN_SECONDS:g} s") from None
        except (av.ArgumentError, av.InvalidDataError):
            raise InputError(
                "it is not a live stream of a kind that can be read: playlists are not followed"
            ) from None
        except av.FFmpegError as error:  # whose message and log quote the whole URL
            raise InputError(f"cannot open it as a live stream: {one_line(error)}") from None
        except ValueError:
            raise InputError(f"FFmpeg has no {address.scheme} on this system") from None
        opened.callback(self._close, container)
        return container

    def _close(self, container: InputContainer) -> None:
        if self._backlog:
            self._backlog.close()
        if not (self._backlog and self._backlog.is_reading):  # or FFmpeg would crash in that thread
            container.close()

    def _due(self) -> Iterator[Any]:
        """The packets to go on with, and then None, which drains the decoder."""
        packets: Any = self._received()
        if self.sheds:
            packets = self._backlog = Backlog(
                packets,
                PACKET_WAIT_SECONDS,
                resumes=self._is_key,
                stays=lambda packet: packet.stream is not self.stream,
                stop=self._stop,
            )
        try:
            yield from packets
        except InputError:
            yield None
            raise
        yield None

    def _is_key(self, packet: Any) -> bool:
        is_raw = self.stream.codec_context.name in ("rawvideo", "wrapped_avframe")
        return packet.stream is self.stream and (packet.is_keyframe or is_raw)

    def _received(self) -> Iterator[Any]:
        """From the first key frame on, and none that a muxer would refuse."""
        deadline, last_dts = time.monotonic() + OPEN_SECONDS, dict[int, int]()
        has_begun, held = False, list[Any]()
        try:
            for packet in self._demuxed():
                has_begun, is_own = has_begun or self._is_key(packet), packet.stream is self.stream
                if is_own or _follows(packet, last_dts.get(packet.stream_index)):
                    last_dts[packet.stream_index] = packet.dts
                    held.append(packet)
                if has_begun:
                    yield from held
                if has_begun or is_own:  # the sound of a frame that cannot be decoded goes with it
                    held.clear()
                if has_begun and is_own:
                    deadline = time.monotonic() + STALL_SECONDS
                elif time.monotonic() > deadline:
                    break
        except (av.ExitError, TimeoutError):
            deadline = 0
        except av.FFmpegError as error:
            raise InputError(f"the source was cut off: {one_line(error)}") from None
        if time.monotonic() > deadline:  # which some demuxers report as the end
            raise InputError(f"the source stalled: no video came for {STALL_SECONDS:g} s")
        self.notes.append("the source has closed the stream")


def _follows(packet: Any, last_dts: int | None) -> bool:
    is_whole = packet.dts is not None and not packet.is_corrupt
    return is_whole and (last_dts is None or packet.dts > last_dts)
