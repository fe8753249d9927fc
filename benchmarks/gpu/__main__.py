"""Test the GPU backends, time them beside baselines, and write a report. Run it in a clone."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib.metadata import distributions
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import torch

from benchmarks.gpu.main_job import Result
from benchmarks.gpu.report import HEADLINE, Timings, main_job_section, markdown
from benchmarks.gpu.runners import BASELINES, COMPILED, EAGER, PLAIN_TENSORRT
from benchmarks.gpu.timing import Shape, Timing
from benchmarks.workloads import PAPER, prepare_model
from engine.backends import GPU_BACKENDS
from engine.backends.gpu.admission import eight_bit_precisions
from engine.backends.gpu.probes import LEAST_DECIBELS
from engine.backends.libcuda import find_gpu
from engine.bundle import open_bundle
from engine.errors import BackendError, UsageError
from engine.support.console import Parser, log, run_command

ROOT = Path(__file__).parents[2]
SHAPES = sorted(product((128, 256, 512, 1024), (1, 8, 32)), key=lambda shape: shape != HEADLINE)
LIBRARIES = {"torch", "triton", "pycuda", "onnxruntime-gpu"}
LIBRARIES |= {f"tensorrt{kind}{cuda}" for kind in ("", "-rtx") for cuda in ("", "-cu12", "-cu13")}
SPARE_SECONDS = 20  # for starting up, and for the report
HEADLINE_SECONDS = 30  # that a runner needs to start and to time one shape
CORES = os.cpu_count() or 1
COMPILE_CACHE = "TORCHINDUCTOR_CACHE_DIR"
ALONE = "test_memory_is_released"  # it reads the whole GPU's free memory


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


def run_tests(seconds: float, *selection: str) -> tuple[bool, str]:
    arguments = ["pytest", "tests/gpu", "-q", "--tb=short", "--show-capture=no", "-rfEs"]
    settings = {"DMIT_REQUIRE_GPU": "1", "OMP_NUM_THREADS": "2"}
    status, printed = run_python([*arguments, *selection], seconds, **settings)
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


def time_main_job(backend: str, detector: str, seconds: float) -> list[Result]:
    status, printed = run_python(["benchmarks.gpu.main_job", backend, detector], seconds)
    done = [Result(**json.loads(line)) for line in printed.splitlines() if line.startswith('{"b')]
    if status is None:
        done.append(Result(backend, "the rest", skipped="out of time: give more --minutes"))
    elif status:
        done.append(Result(backend, "the rest", failure=f"it ended with status {status}"))
    return done


def compile_side_by_side(bundle: str, deadline: float) -> None:
    """Fills torch.compile's cache, which one shape after another would take many minutes to do."""
    gigabytes = torch.cuda.get_device_properties().total_memory >> 30
    if (workers := min(CORES * 3 // 4, gigabytes // 6)) < 2:
        return

    def compile_shape(shape: Shape) -> None:
        arguments = ["benchmarks.gpu.timing", COMPILED, bundle, json.dumps([shape]), "cuda"]
        run_python(arguments, deadline - time.monotonic(), TORCHINDUCTOR_COMPILE_THREADS="1")

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(compile_shape, SHAPES))
    # It chose its launch settings on a crowded GPU, and should choose again.
    for choice in Path(os.environ[COMPILE_CACHE]).rglob("*.best_config"):
        choice.unlink()


def choose_runners(installed: dict[str, str], eight_bits: Sequence[str] = ()) -> list[str]:
    has_tensorrt = any(name.startswith("tensorrt") for name in installed)
    backends = ["cuda", *["tensorrt"] * has_tensorrt]
    quantized = [f"{name}, {precision}" for name in backends for precision in eight_bits]
    backends += ["onnxruntime-cuda"] * ("onnxruntime-gpu" in installed)
    streams = [f"{name}, stream from host" for name in backends]
    return [*backends, *quantized, *streams, EAGER, COMPILED, *[PLAIN_TENSORRT] * has_tensorrt]


def time_everything(runners: list[str], bundle: str, deadline: float) -> Timings:
    """Each runner starts on the headline shape, and leaves the later ones time for theirs."""
    timings: Timings = {}
    for later, runner in zip(reversed(range(len(runners))), runners, strict=True):
        left = deadline - time.monotonic()
        log.info("timing %s; %.0f s are left", runner, left)
        shapes = [shape for shape in SHAPES if "stream" not in runner or shape[1] == 32]
        timings |= time_shapes(
            runner, bundle, shapes, max(left / (later + 1), left - later * HEADLINE_SECONDS)
        )
    return timings


def main(argv: list[str] | None = None) -> int:
    start, parser = time.monotonic(), Parser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report"), metavar="FOLDER")
    parser.add_argument("--minutes", type=float, help="a limit: 10, or 90 with TensorRT to build")
    parser.add_argument("--no-tests", action="store_true", help="only time")
    parser.add_argument("--main-job", action="store_true", help="time that alone")
    parser.add_argument("--face-detector", default="cascade", help="a YuNet file, for the faces")
    parser.add_argument("--model", help="a bundle of the paper's network: calibrated, for 8 bits")
    args = parser.parse_args(argv)
    if args.minutes is not None and not args.minutes >= 1:
        raise UsageError(f"minutes must be 1 or more, not {args.minutes}")
    gpu, detector = find_gpu(), args.face_detector
    detector = detector if detector == "cascade" else str(Path(detector).absolute())
    os.environ["DMIT_FACE_DETECTOR"] = detector  # for the tests
    if not torch.cuda.is_available():
        raise BackendError(f"PyTorch {torch.__version__} cannot use the {gpu.name}")
    versions = {d.name.lower().replace("_", "-"): d.version for d in distributions()}
    installed = {name: versions[name] for name in sorted(LIBRARIES & versions.keys())}
    machine = {
        "device": gpu.name,
        "weights": args.model or "random",
        **installed,
        "cuDNN": str(torch.backends.cudnn.version()),
    }
    given = open_bundle(args.model) if args.model else None
    if given and given.manifest.edits:
        raise UsageError("--model takes a network that redraws, as the paper's does")
    runners = choose_runners(installed, eight_bit_precisions(given) if given else ())
    seconds = 60 * (args.minutes or (90 if PLAIN_TENSORRT in runners else 10)) - SPARE_SECONDS
    args.output.mkdir(parents=True, exist_ok=True)

    log.info("on the %s, for at most %.0f s", gpu.name, seconds)
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        os.environ[COMPILE_CACHE] = str(Path(scratch, "compiled"))
        workers, checks = str(max(1, min(CORES // 3, 5))), []
        if not args.no_tests:
            checks.append(pool.submit(run_tests, seconds / 2, "-n", workers, "-k", f"not {ALONE}"))
        bundle = str(given.folder.resolve()) if given else prepare_model(PAPER, Path(scratch))[1]
        if not args.main_job:
            compile_side_by_side(bundle, start + seconds / 2)
        outcomes = [check.result() for check in checks]
        log.info("from here on, nothing else should use the GPU")
        outcomes += [run_tests(seconds / 8, "-k", ALONE) for _ in checks]
        backends = [runner for runner in runners if runner in GPU_BACKENDS]
        share = (start + seconds - time.monotonic()) / len(backends) / (1 if args.main_job else 2)
        jobs = [result for name in backends for result in time_main_job(name, detector, share)]
        timings = {} if args.main_job else time_everything(runners, bundle, start + seconds)
    passed = all(good for good, _ in outcomes)
    tests = "\n".join(printed for _, printed in outcomes) or "not run"

    report = markdown(machine, tests, runners, SHAPES, timings)
    report += main_job_section(jobs, gpu.name, Path(detector).name)
    results = {**machine, "tests": tests, "timings": list(map(asdict, timings.values()))}
    results["main_job"] = list(map(asdict, jobs))
    (args.output / "report.md").write_text(report, "utf-8")
    (args.output / "report.json").write_text(json.dumps(results, indent=1), "utf-8")
    print(report)
    ours = [timing for timing in timings.values() if timing.runner not in BASELINES]
    passed &= not any(job.failure for job in jobs) and bool(ours or args.main_job)
    return 0 if passed and all(t.decibels >= LEAST_DECIBELS for t in ours) else 1


if __name__ == "__main__":
    sys.exit(run_command(main))
