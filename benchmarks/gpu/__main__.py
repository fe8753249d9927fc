"""Test the GPU backends, time them beside their peers, and write a report. Run it in a clone."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib.metadata import distributions
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import torch

from benchmarks.gpu.report import HEADLINE, Timings, markdown
from benchmarks.gpu.runners import COMPILED, EAGER, PEERS, PLAIN_TENSORRT
from benchmarks.gpu.timing import Shape, Timing
from benchmarks.workloads import PAPER, prepare_model
from engine.cli.console import Parser, log, run_command
from engine.errors import BackendError, UsageError
from engine.gpu.libcuda import find_gpu
from engine.tensorrt.probes import LEAST_DECIBELS

ROOT = Path(__file__).parents[2]
SHAPES = sorted(product((128, 256, 512, 1024), (1, 8, 32)), key=lambda shape: shape != HEADLINE)
LIBRARIES = {"torch", "triton", "pycuda", "tensorrt", "tensorrt-rtx", "onnxruntime-gpu"}
SPARE_SECONDS = 20  # for starting up, and for the report


def run_python(arguments: list[str], seconds: float, **settings: str) -> tuple[int | None, str]:
    """Its status, or None if the time ran out, and what it had printed."""
    with TemporaryFile("w+") as printed:
        try:
            status = subprocess.run(
                [sys.executable, "-m", *arguments],
                cwd=ROOT,
                env=os.environ | settings,
                stdout=printed,
                timeout=max(seconds, 0),
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
        printed.seek(0)
        return status, printed.read()


def run_tests(seconds: float) -> tuple[bool, str]:
    arguments = ["pytest", "tests/gpu", "-q", "--tb=short", "--show-capture=no", "-rfEs"]
    status, printed = run_python(arguments, seconds, DMIT_REQUIRE_GPU="1")
    ending = f"\nstopped after {seconds:.0f} s: give more --minutes" if status is None else ""
    return status == 0, printed.strip() + ending


def time_shapes(
    runner: str, bundle: str, shapes: list[Shape], seconds: float, device: str = "cuda"
) -> Timings:
    arguments = ["benchmarks.gpu.timing", runner, bundle, json.dumps(shapes), device]
    status, printed = run_python(arguments, seconds)
    done = [Timing(**json.loads(line)) for line in printed.splitlines() if line.startswith('{"r')]
    if status and len(done) < len(shapes):
        done.append(Timing(runner, *shapes[len(done)], failure=f"it ended with status {status}"))
    return {(runner, (timing.size, timing.batch)): timing for timing in done}


def compile_side_by_side(bundle: str, deadline: float) -> None:
    """Fills torch.compile's cache, which one shape after another would take many minutes to do."""
    gigabytes = torch.cuda.get_device_properties().total_memory >> 30
    if (workers := min((os.cpu_count() or 1) * 3 // 4, gigabytes // 6)) > 1:
        with ThreadPoolExecutor(workers) as pool:
            for shape in SHAPES[1:]:  # the headline tunes itself later, on a GPU of its own
                pool.submit(
                    lambda s: time_shapes(COMPILED, bundle, [s], deadline - time.monotonic()), shape
                )


def choose_runners(installed: dict[str, str]) -> list[str]:
    has_tensorrt = "pycuda" in installed and installed.keys() & {"tensorrt", "tensorrt-rtx"}
    backends = ["cuda", *["tensorrt"] * bool(has_tensorrt)]
    backends += ["onnxruntime-cuda"] * ("onnxruntime-gpu" in installed)
    streams = [f"{name}, stream from host" for name in backends]
    return [*backends, *streams, EAGER, COMPILED, *[PLAIN_TENSORRT] * bool(has_tensorrt)]


def time_everything(runners: list[str], bundle: str, deadline: float) -> Timings:
    """Every runner has the headline shape before any has the others, in case time runs out."""
    timings: Timings = {}
    for shapes, runner in product((SHAPES[:1], SHAPES[1:]), runners):
        if runner == COMPILED and len(shapes) > 1:
            compile_side_by_side(bundle, deadline)
        if (left := deadline - time.monotonic()) > 0:
            log.info("timing %s; %.0f s are left", runner, left)
            wanted = [shape for shape in shapes if "stream" not in runner or shape[1] == 32]
            timings |= time_shapes(runner, bundle, wanted, left)
    return timings


def main(argv: list[str] | None = None) -> int:
    start, parser = time.monotonic(), Parser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report"), metavar="FOLDER")
    parser.add_argument("--minutes", type=float, help="a limit: 8, or 90 with TensorRT to build")
    parser.add_argument("--no-tests", action="store_true", help="only time")
    args = parser.parse_args(argv)
    if args.minutes is not None and not args.minutes >= 1:
        raise UsageError(f"minutes must be 1 or more, not {args.minutes}")
    gpu = find_gpu()
    if not torch.cuda.is_available():
        raise BackendError(f"PyTorch {torch.__version__} cannot use the {gpu.name}")
    versions = {d.name.lower().replace("_", "-"): d.version for d in distributions()}
    installed = {name: versions[name] for name in sorted(LIBRARIES & versions.keys())}
    machine = {"device": gpu.name, **installed, "cuDNN": str(torch.backends.cudnn.version())}
    runners = choose_runners(installed)
    seconds = 60 * (args.minutes or (90 if PLAIN_TENSORRT in runners else 8)) - SPARE_SECONDS
    args.output.mkdir(parents=True, exist_ok=True)

    with TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        exported = pool.submit(prepare_model, PAPER, Path(scratch))
        log.info("on the %s, for at most %.0f s", gpu.name, seconds)
        passed, tests = (True, "not run") if args.no_tests else run_tests(0.6 * seconds)
        timings = time_everything(runners, exported.result()[1], start + seconds)

    report = markdown(machine, tests, runners, SHAPES, timings)
    results = {**machine, "tests": tests, "timings": list(map(asdict, timings.values()))}
    (args.output / "report.md").write_text(report, "utf-8")
    (args.output / "report.json").write_text(json.dumps(results, indent=1), "utf-8")
    print(report)
    ours = [timing for timing in timings.values() if timing.runner not in PEERS]
    return 0 if passed and ours and all(t.decibels >= LEAST_DECIBELS for t in ours) else 1


if __name__ == "__main__":
    sys.exit(run_command(main))
