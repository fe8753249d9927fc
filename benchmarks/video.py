"""Time a video beside decoding and encoding it alone, with its memory; or measure its flicker."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np

from engine import Translator
from engine.bundle import SAMPLE
from engine.canvas import warp
from engine.media.formats import VideoSettings
from engine.media.images import read_image
from engine.media.video.decoder import VideoReader
from engine.media.video.frames import convert
from engine.media.video.writer import VideoWriter
from engine.support.arrays import Array
from engine.support.console import Parser, run_command
from engine.support.prefetch import prefetch

GRAIN_LEVELS = 2.0


def make_clip(path: Path, height: int, count: int) -> Path:
    """The sample portrait, half the frame high, swaying before a wall under a camera's noise."""
    size, rng = (height * 16 // 9, height), np.random.default_rng(0)
    portrait = read_image(SAMPLE).pixels
    wall = cv2.resize(
        rng.integers(60, 190, (9, 16, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC
    )
    grain = rng.normal(0, GRAIN_LEVELS, (height + 64, size[0] + 64, 1)).repeat(3, 2).astype(np.int8)
    with av.open(f"file:{path}", "w") as container:
        track = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": "18"})
        track.width, track.height = size
        for index in range(count):
            phase, (x, y) = index / 20, rng.integers(64, size=2)
            matrix = cv2.getRotationMatrix2D((256, 600), 3 * np.sin(phase), 0.8 * height / 600)
            matrix[:, 2] += size[0] * (0.5 + 0.03 * np.sin(0.7 * phase)) - 256, height - 590
            picture = cv2.warpAffine(
                portrait, matrix, size, wall.copy(), borderMode=cv2.BORDER_TRANSPARENT
            )
            picture = cv2.add(picture, grain[y : y + height, x : x + size[0]], dtype=cv2.CV_8U)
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
        closing(VideoWriter(target, reader, VideoSettings())) as writer,
        prefetch(reader.frames(), 8) as frames,
    ):
        for frame in frames:
            writer.write(frame)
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


def flicker(frames: Array, results: Array, flows: list[Array]) -> tuple[float, float]:
    """The edit's change between frames; and how much less steady the result is than its source,
    once the source's own motion is taken out of both. In grey levels, where there is an edit.
    """
    edits = results.astype(np.float32) - frames
    edited = np.abs(edits).max(axis=(0, 3)) > 2

    def unsteadiness(clip: Array) -> float:
        steps = zip(clip[:-1].astype(np.float32), clip[1:], flows, strict=True)
        return float(np.sqrt(np.mean([(b - warp(a, flow))[edited] ** 2 for a, b, flow in steps])))

    change = float(np.abs(np.diff(edits, axis=0))[:, edited].mean())
    return change, unsteadiness(results) - unsteadiness(frames)


def print_flicker(path: Path, translator: Translator, domain: str) -> None:
    with closing(VideoReader(path)) as reader:
        frames = np.array([convert(frame, "rgb24").to_ndarray() for frame in reader.frames()])
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = [finder.calc(b, a, None) for a, b in pairwise(greys)]  # type: ignore[call-overload]
    clip = list(translator.translations(frames, domain=domain))
    alone = np.array(list(translator.stream(frames, domain=domain, temporal=False)))
    steadied = flicker(frames, np.array([result.picture for result in clip]), flows)
    change, added = np.divide(steadied, flicker(frames, alone, flows))
    print(
        f"{path.name}: edited {sum(result.changed for result in clip)} of {len(frames)} frames;"
        f" against no smoothing, change {change:.2f} and added unsteadiness {added:.2f}"
    )


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.video", description=__doc__)
    parser.add_argument("clips", nargs="*", type=Path, help="default: one that is made up")
    parser.add_argument("--height", type=int, default=720, help="of the made-up clip")
    parser.add_argument("--frames", type=int, nargs="+", default=[900], help="its lengths")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flicker", action="store_true", help="measure that instead")
    parser.add_argument("--model", default="faces")
    parser.add_argument("--domain", default="smile")
    parser.add_argument("--face-detector", default="cascade")
    args = parser.parse_args(argv)
    options = [
        "--model",
        args.model,
        "--domain",
        args.domain,
        "--face-detector",
        args.face_detector,
    ]
    with TemporaryDirectory() as name:
        made = (
            make_clip(Path(name, f"{args.height}p-{n}.mp4"), args.height, n) for n in args.frames
        )
        for clip in args.clips or made:
            if args.flicker:
                with Translator(args.model, face_detector=args.face_detector) as translator:
                    print_flicker(clip, translator, args.domain)
                continue
            target = Path(name, "result.mp4")
            turns = [
                (transcode_rate(clip, target), *run_engine(clip, target, options))
                for _ in range(args.rounds)
            ]
            floor, rate, faces, megabytes = map(statistics.median, zip(*turns, strict=True))
            print(
                f"{clip.name}: {rate:.1f} frames/s, {rate / floor:.0%} of decoding and encoding"
                f" alone ({floor:.1f}); {faces:.2f} faces a frame; peak {megabytes:.0f} MB",
                flush=True,
            )
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
