"""Times one runner, in a process of its own. It prints a line of JSON as each shape is done."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from statistics import median

import torch

from benchmarks.baselines import PlainNetwork
from benchmarks.gpu.runners import RUNNERS, Case, Run
from engine.backends.gpu.backend import largest_batch
from engine.bundle import open_bundle
from engine.bundle.trained import read_bundle
from engine.errors import one_line

WARM_UPS, ROUNDS, ROUND_SECONDS = 4, 3, 0.25

Shape = tuple[int, int]  # size, batch


@dataclass(frozen=True)
class Timing:
    runner: str
    size: int
    batch: int
    frames_a_second: float = 0.0
    milliseconds: float = 0.0  # from asking for one batch on an idle GPU to having it
    decibels: float = 0.0
    failure: str | None = None


def seconds_a_call(run: Run, calls: int, wait: Callable[[], None]) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (time.perf_counter() - start) / calls


def time_run(runner: str, case: Case, batch: int, run: Run) -> Timing:
    """A batch too large for one pass goes through in several, for every runner alike."""
    wait, passes = torch.get_device_module(case.image.device).synchronize, batch // len(case.image)
    seconds_a_call(run, WARM_UPS, wait)
    if "stream" in runner:  # it reads ahead, so a wait for the GPU would hand it free batches
        wait = torch.cpu.synchronize
    latency = passes * median(seconds_a_call(run, passes, wait) for _ in range(ROUNDS))
    calls = max(4, round(ROUND_SECONDS / seconds_a_call(run, 4, wait)))
    rate = len(case.image) / median(seconds_a_call(run, calls, wait) for _ in range(ROUNDS))
    output = run()
    wait()
    size = case.image.shape[1]
    return Timing(runner, size, batch, rate, 1000 * latency, case.decibels(output))


def time_runner(runner: str, folder: str, shapes: list[Shape], device: str) -> Iterator[Timing]:
    bundle = open_bundle(folder)
    plain = PlainNetwork(read_bundle(bundle).network).to(device)
    for size, batch in shapes:
        try:
            case = Case.at(bundle, plain, size, min(batch, largest_batch(size, size)))
            timings = [time_run(runner, case, batch, run) for run in RUNNERS[runner](case)]
        except Exception as error:  # a shape that a runner cannot do is a result too
            timings = [Timing(runner, size, batch, failure=one_line(error)[:200])]
        yield max(timings, key=lambda timing: timing.frames_a_second)


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    for timing in time_runner(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4]):
        print(json.dumps(asdict(timing)), flush=True)
