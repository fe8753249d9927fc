"""How far `--source` and `--sink` fall behind a source that is faster than the machine.

This process sends a clip at its own pace, and receives the result, over TCP on the loopback
interface. It neither encodes nor decodes meanwhile. Timestamps pair what went with what came.
"""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import cycle, islice
from typing import Any

import av
import numpy as np

from benchmarks.scenes import SCENES, footage, there_and_back
from engine.support.console import Parser, run_command

LOOPBACK, CLOCK = "127.0.0.1", 90_000
KEY_FRAME_EVERY, PROBE_RATE, PROBE_SECONDS = 60, 120, 6


def encoded(scene: str) -> list[tuple[bytes, bool]]:
    """One group of pictures, which can follow itself with no cut."""
    frames = there_and_back(list(footage(SCENES[scene], KEY_FRAME_EVERY // 2)), KEY_FRAME_EVERY)
    encoder: Any = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width, _ = frames[0].shape
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 30)
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "crf": "23"}
    packets = [p for frame in frames for p in encoder.encode(av.VideoFrame.from_ndarray(frame))]
    return [(bytes(packet), packet.is_keyframe) for packet in packets]


def send(server: socket.socket, clip: list[tuple[bytes, bool]], rate: int, count: int) -> float:
    """Gives the time at which the first frame was due."""
    with server.accept()[0] as link, link.makefile("wb", 0) as file:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with av.open(file, "w", "mpegts", container_options={"flush_packets": "1"}) as target:
            track, start = target.add_mux_stream("h264", rate), time.monotonic()
            for number, (content, is_key) in enumerate(islice(cycle(clip), count)):
                time.sleep(max(0, start + number / rate - time.monotonic()))
                packet = av.Packet(content)
                packet.stream, packet.time_base, packet.is_keyframe = (
                    track,
                    Fraction(1, CLOCK),
                    is_key,
                )
                packet.pts = packet.dts = number * CLOCK // rate
                target.mux(packet)
    return start


def receive(server: socket.socket) -> list[tuple[float, float]]:
    """Each frame's timestamp, and the time that it came."""
    options = {"probesize": "32", "fpsprobesize": "0"}
    with (
        server.accept()[0] as link,
        link.makefile("rb", 0) as file,
        av.open(file, "r", "mpegts", container_options=options) as source,
    ):
        return [(p.pts / CLOCK, time.monotonic()) for p in source.demux() if p.pts is not None]


def relay(clip: list[tuple[bytes, bool]], rate: int, seconds: float, options: list[str]) -> Any:
    """The engine's summary, and for each frame that it sent, its time and its delay."""
    with (
        socket.create_server((LOOPBACK, 0)) as camera,
        socket.create_server((LOOPBACK, 0)) as viewer,
        ThreadPoolExecutor() as threads,
    ):
        for server in (camera, viewer):
            server.settimeout(60)
        source, sink = (
            f"tcp://{LOOPBACK}:{server.getsockname()[1]}" for server in (camera, viewer)
        )
        sent = threads.submit(send, camera, clip, rate, round(rate * seconds))
        received = threads.submit(receive, viewer)
        command = [sys.executable, "-m", "engine.run", "--source", source, "--sink", sink, "--json"]
        summary = json.loads(subprocess.check_output([*command, "--domain", "smile", *options]))
        times, arrivals = np.array(received.result()).T
        return summary, times, arrivals - sent.result() - times


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.live", description=__doc__)
    parser.add_argument("--scene", default="1080p-close-up", choices=SCENES)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rate", type=int, help="frames/s (default: twice the machine's)")
    args, options = parser.parse_known_args(argv)  # the rest go to engine.run

    clip, rate = encoded(args.scene), args.rate
    if not rate:  # the most that it manages, which is when it need drop few frames
        capacity, offered = 0.0, PROBE_RATE
        for _ in range(3):
            summary, *_ = relay(clip, offered, PROBE_SECONDS, options)
            capacity = max(capacity, summary["frames"] / PROBE_SECONDS)
            offered = round(1.3 * capacity)
        print(f"the machine relays {capacity:.0f} frames/s")
        rate = round(2 * capacity)
    summary, times, delays = relay(clip, rate, args.seconds, options)
    print(f"at {rate} frames/s: {summary['frames']} frames sent, {summary['dropped']} dropped")
    for part in np.array_split(np.arange(len(times)), 6):
        span = f"{times[part[0]]:4.0f} to {times[part[-1]]:3.0f} s"
        print(
            f"{span}: median {np.median(delays[part]):.3f} s behind, worst {max(delays[part]):.3f}"
        )
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
