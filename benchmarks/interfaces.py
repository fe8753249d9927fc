"""Time the pipe, Ray, sentences and export, each beside the least that it could take."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from benchmarks.jobs import engine_run, portraits, python, seconds
from benchmarks.scenes import Scene, footage, there_and_back
from engine import Translator
from engine.bundle import SAMPLE
from engine.media.images import Still, write_image
from engine.support.console import Parser, run_command

# What was timed and its seconds, then the same for its floor.
Rows = Iterator[tuple[str, float, str, float]]
FRAMES, PHOTOS = 240, 1000


def time_pipe(scratch: Path, detector: str) -> Rows:
    clip = scratch / "in.y4m"
    with av.open(clip, "w") as container:
        track = container.add_stream("wrapped_avframe", 30, width=1920, height=1080)
        for picture in there_and_back(list(footage(Scene(1080, 0.5), 40)), FRAMES):
            container.mux(track.encode(av.VideoFrame.from_ndarray(picture)))

    def in_one_process() -> None:
        with av.open(clip) as container:
            for _ in translator.stream(container.decode(video=0), domain="smile"):
                pass

    edit = [sys.executable, "-m", "engine.run", "-", "-o", "-", "--domain", "smile"]
    command = shlex.join([*edit, "--face-detector", detector])
    pipe = f"cat {shlex.quote(str(clip))} | {command} | cat >/dev/null"
    piped = partial(subprocess.run, pipe, shell=True, check=True, capture_output=True)
    with Translator(face_detector=detector) as translator:
        floor = seconds(in_one_process, 3)
    yield f"{FRAMES} 1080p frames through pipes", seconds(piped, 3), "a warm stream", floor


def time_ray(scratch: Path, detector: str) -> Rows:
    for index, picture in enumerate(portraits(PHOTOS, 178, 218)):
        write_image(scratch / "in" / f"{index}.jpg", Still(picture))
    run = partial(engine_run, scratch / "in", scratch / "out", detector)
    floor = seconds(run())
    yield f"{PHOTOS} JPEGs with --ray local", seconds(run("--ray", "local")), "without Ray", floor


def time_text(scratch: Path, detector: str) -> Rows:
    options = SAMPLE, "-o", scratch / "out.jpg", "--face-detector", detector, "--overwrite"
    said, named = (
        python("-m", "engine.run", *options, *edit)
        for edit in (("--text", "make her smile"), ("--domain", "smile"))
    )
    said()
    yield "one photo with --text", seconds(said, 5), "with --domain", seconds(named, 5)


def time_export(scratch: Path, detector: str) -> Rows:
    floor = seconds(python("-c", "import torch.onnx, onnxscript, onnxruntime"))
    single = "--single-file", scratch / "winter.onnx", "--domain", "winter"
    for name, arguments in {
        "export.onnx seasons": ("seasons", "-o", scratch / "seasons"),
        "export.onnx faces": ("faces", "-o", scratch / "faces"),
        "export.onnx seasons --single-file": ("seasons", *single),
    }.items():
        yield name, seconds(python("-m", "export.onnx", *arguments)), "its imports", floor


JOBS: dict[str, Callable[[Path, str], Rows]] = {
    "pipe": time_pipe,
    "ray": time_ray,
    "text": time_text,
    "export": time_export,
}


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--face-detector", default="cascade")
    args = parser.parse_args(argv)
    for job in args.only:
        with TemporaryDirectory() as scratch:
            for name, taken, floor, least in JOBS[job](Path(scratch), args.face_detector):
                print(f"{name:40}{taken:7.2f} s; {floor} {least:.2f} s", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
