"""Time a video from file to file, beside decoding and encoding alone, and beside a plain script."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from benchmarks.flicker import print_flicker
from benchmarks.scenes import SCENES, Scene, footage
from engine import Translator, UsageError
from engine.media.formats import VideoSettings
from engine.media.video.decoder import VideoReader
from engine.media.video.writer import VideoWriter
from engine.support.console import Parser, run_command
from engine.support.threads import prefetch

SEARCH_WIDTHS = {"the whole frame": 1 << 16, "a copy 640 wide": 640}  # of the plain baseline


def make_clip(path: Path, scene: Scene, count: int) -> Path:
    with av.open(f"file:{path}", "w") as container:
        track = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": "18"})
        track.cctx.width, track.cctx.height = scene.height * 16 // 9, scene.height
        for index, picture in enumerate(footage(scene, count)):
            frame = av.VideoFrame.from_ndarray(picture)  # type: ignore[arg-type]
            frame.pts, frame.time_base = index, Fraction(1, 30)
            container.mux(track.encode(frame))
        container.mux(track.encode())
    return path


def transcode_rate(source: Path, target: Path) -> float:
    """The floor: the engine's own decoder and encoder, with nothing between them."""
    start, count = time.perf_counter(), 0
    with (
        closing(VideoReader(source)) as reader,
        closing(VideoWriter(target, "mp4", reader, VideoSettings())) as writer,
        prefetch(reader.frames(), 8) as frames,
    ):
        for frame in frames:
            writer.write(frame, count)
            count += 1
        writer.finish()
    return count / (time.perf_counter() - start)


def run_engine(source: Path, target: Path, options: list[str]) -> tuple[float, float, float]:
    """Frames a second with loading included, faces a frame, and peak memory in MB."""
    command = [sys.executable, "-m", "engine.run", str(source), "-o", str(target), *options]
    command += ["--overwrite", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        summary = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    kilobytes = usage.ru_maxrss / (1000 if sys.platform == "darwin" else 1)
    return summary["fps"], summary["faces"] / summary["frames"], kilobytes / 1000


def plain_rate(source: Path, target: Path, yunet: str, search_width: int) -> float:
    arguments = source, target, yunet, search_width
    return float(
        subprocess.check_output([sys.executable, "-m", "benchmarks.plain", *map(str, arguments)])
    )


def print_rates(clip: Path, target: Path, args: argparse.Namespace) -> None:
    options = [
        "--model",
        args.model,
        "--domain",
        args.domain,
        "--face-detector",
        args.face_detector,
    ]
    widths = SEARCH_WIDTHS if args.plain else {}
    turns = [
        (
            transcode_rate(clip, target),
            *run_engine(clip, target, options),
            *(plain_rate(clip, target, args.face_detector, width) for width in widths.values()),
        )
        for _ in range(args.rounds)
    ]
    floor, rate, faces, megabytes, *plain = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{clip.name}: {rate:.1f} frames/s, {rate / floor:.0%} of decoding and encoding"
        f" alone ({floor:.1f}); {faces:.2f} faces a frame; peak {megabytes:.0f} MB",
        flush=True,
    )
    for searched, baseline in zip(widths, plain, strict=True):
        print(f"  {rate / baseline:.2f} times a plain script searching {searched} ({baseline:.1f})")


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.video", description=__doc__)
    parser.add_argument("clips", nargs="*", type=Path, help="default: one that is made up")
    parser.add_argument("--scene", choices=SCENES, default="1080p-close-up")
    parser.add_argument("--height", type=int, help="of the made-up clip, in place of the scene's")
    parser.add_argument("--grain", type=float, default=2.0, help="its noise, in grey levels")
    parser.add_argument("--frames", type=int, nargs="+", default=[900], help="its lengths")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flicker", action="store_true", help="measure that, and speech, instead")
    parser.add_argument("--model", default="faces")
    parser.add_argument("--domain", default="smile")
    parser.add_argument("--face-detector", default="cascade")
    parser.add_argument("--plain", action="store_true", help="also time the plain script")
    args = parser.parse_args(argv)
    if args.plain and (
        args.face_detector == "cascade" or (args.model, args.domain) != ("faces", "smile")
    ):
        raise UsageError("the plain script smiles with faces, and needs a YuNet --face-detector")
    scene = SCENES[args.scene]
    scene = scene._replace(height=args.height or scene.height, grain=args.grain)
    with TemporaryDirectory() as name:
        made = (make_clip(Path(name, f"{scene.height}p-{n}.mp4"), scene, n) for n in args.frames)
        for clip in args.clips or made:
            if args.flicker:
                with Translator(args.model, face_detector=args.face_detector) as translator:
                    print_flicker(clip, translator, args.domain)
                    if translator.manifest.face:
                        # It imports torch, which would count toward a child's peak memory.
                        from benchmarks.speech import print_speech

                        print_speech(clip, translator, args.domain)
            else:
                print_rates(clip, Path(name, "result.mp4"), args)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
