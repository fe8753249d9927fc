"""Sends edited frames, with their sound, to a network address."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import av

from engine.errors import InputError, one_line
from engine.media.address import SINKS, Address
from engine.media.formats import PIPE, VideoSettings
from engine.media.video.decoder import VideoReader
from engine.media.video.encoding import Encoding, frame_rate
from engine.media.video.frames import TRANSFERS
from engine.media.video.source import STALL_SECONDS
from engine.media.video.writer import VideoWriter
from engine.support.threads import within

KEY_FRAME_SECONDS = 2  # how long a viewer who joins may wait for a picture
PRIMING_SECONDS = 0.15  # an encoder of sound starts that much early, at the lowest rates
TS_DATAGRAM = "pkt_size=1316"  # whole transport packets, as receivers expect
OPTIONS = {  # by muxer
    "mpegts": {"pes_payload_size": "0", "omit_video_pes_length": "0"},
    "flv": {"flvflags": "no_duration_filesize"},
    "rtsp": {"rtsp_transport": "tcp"},
}


class LiveWriter(VideoWriter):
    """A file's frames are sent at their own pace."""

    def __init__(self, address: Address, reader: VideoReader, settings: VideoSettings) -> None:
        self._address, self._is_stuck = address, False
        self._first: tuple[float, float] | None = None  # the first frame's time, and the clock's
        settings = replace(settings, codec=settings.codec or "h264")
        super().__init__(PIPE, SINKS[address.scheme], reader, settings)

    def write(self, frame: av.VideoFrame, number: int) -> None:
        seconds = frame.time or 0.0
        self._first = self._first or (seconds, time.monotonic())
        if not self._reader.sheds:
            early = (seconds - self._first[0]) - (time.monotonic() - self._first[1])
            time.sleep(min(max(0, early), STALL_SECONDS))
        self._send(partial(super().write, frame, number))

    def finish(self) -> None:
        self._send(super().finish)

    def close(self) -> None:
        if not self._is_stuck:  # or FFmpeg is still at work in another thread
            with suppress(InputError):
                self._send(super().close)

    def _open(self, path: Path, muxer: str, options: dict[str, str]) -> Any:
        name = self._address.name
        if self._address.scheme == "udp" and "pkt_size" not in name:
            name += ("&" if "?" in name else "?") + TS_DATAGRAM
        at_once = {"max_interleave_delta": "1"}  # no frame waits for the sound that goes with it
        return av.open(name, "w", muxer, container_options=options | OPTIONS[muxer] | at_once)

    def _encoding(self, first: av.VideoFrame) -> Encoding:
        encoding, rate = super()._encoding(first), frame_rate(self._reader.stream)
        options = encoding.options | {"g": str(round(KEY_FRAME_SECONDS * rate))}
        # Few players take a camera's 4:2:2, or H.264 in more than 8 bits.
        is_even = not (first.width % 2 or first.height % 2)
        is_usual = is_even and first.color_trc not in TRANSFERS
        return replace(
            encoding, options=options, pix_fmt="yuv420p" if is_usual else encoding.pix_fmt
        )

    def _takes(self, packet: Any) -> bool:
        """But for a transport stream, nothing may be timed before the first frame that was sent."""
        if self._container.format.name == "mpegts" or not self._first or packet.dts is None:
            return True
        return bool(packet.dts * packet.time_base >= self._first[0] + PRIMING_SECONDS)

    def _send(self, work: Callable[[], None]) -> None:
        """PyAV has no time limit on writing. Its errors quote the whole URL."""
        self._is_stuck = True
        try:
            self._is_stuck = not within(STALL_SECONDS, work)
        except (av.FFmpegError, InputError) as error:
            self._is_stuck = False
            raise InputError(f"cannot send to {self._address}: {one_line(error)}") from None
        if self._is_stuck:
            raise InputError(f"{self._address} stalled: it took nothing for {STALL_SECONDS:g} s")
