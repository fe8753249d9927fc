"""Time the engine beside PyTorch eager and plain exports, taking turns in one run."""

from __future__ import annotations

import os
import statistics
import sys
import time
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from engine.backends.libraries import openvino_core
from engine.errors import BackendError, UsageError
from engine.support.console import Parser, run_command

if TYPE_CHECKING:
    from benchmarks.baselines import Run
    from benchmarks.workloads import Workload

BASELINE_LIBRARIES = "torch", "onnxscript", "safetensors", "onnxruntime"
SETTLE_SECONDS = 0.1  # for the last library's threads to stop spinning
TURN_SECONDS = 0.2


def time_in_turns(runs: dict[str, Run], rounds: int) -> dict[str, float]:
    """Median seconds a call. Taking turns spreads a busy machine's noise over all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for run in runs.values():
        run()
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(SETTLE_SECONDS)
            start, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
                run()
                calls += 1
            seconds[name].append(elapsed / calls)
    return {name: statistics.median(times) for name, times in seconds.items()}


def print_table(workload: Workload, batch: int, rounds: int) -> None:
    seconds = time_in_turns(workload.baselines | workload.ours, rounds)
    best_baseline = min(seconds[name] for name in workload.baselines)
    print(f"{'':46}{'ms/frame':>10}{'frames/s':>10}{'× baseline':>13}{'dB to FP32':>12}")
    for name, taken in seconds.items():
        speed = f"{1000 * taken / batch:10.2f}{batch / taken:10.1f}{best_baseline / taken:13.2f}"
        print(f"{name:46}{speed}{workload.psnr(name):12.1f}", flush=True)


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks", description=__doc__)
    parser.add_argument("--model", nargs="+", default=["paper", "faces"], help="paper, or bundles")
    parser.add_argument("--size", type=int, nargs="+", help="default: the model's own")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args(argv)
    if min(args.rounds, *args.batch) < 1 or any(s < 32 or s % 8 for s in args.size or []):
        raise UsageError("rounds and batch must be 1 or more, and size a multiple of 8 from 32")
    if missing := [name for name in BASELINE_LIBRARIES if not find_spec(name)]:
        raise BackendError(
            f"the baselines need {', '.join(missing)}: pip install '.[train,onnxruntime]'"
        )
    from benchmarks.workloads import PAPER, build_workload, prepare_model

    processor = openvino_core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    libraries = ", ".join(
        f"{name} {version(packages_distributions()[name][0])}"
        for name in ("torch", "onnxruntime", "openvino")
    )
    print(f"{processor}, {os.cpu_count()} logical cores; {libraries}")
    with TemporaryDirectory() as scratch:
        for name in args.model:
            model, bundle = prepare_model(name, Path(scratch))
            for size in args.size or [model.size]:
                for batch in args.batch:
                    weights = ", random weights" if name == PAPER else ""
                    print(f"\n{name}{weights}, {size}×{size}, batch {batch}")
                    print_table(build_workload(model, bundle, size, batch), batch, args.rounds)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
