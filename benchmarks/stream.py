"""Time `Translator.stream` on made-up footage, and the part of that which is not the networks."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.scenes import SCENES, footage, there_and_back
from engine import EngineError, Translator
from engine.backends import open_backend
from engine.backends.base import Backend
from engine.bundle import open_bundle
from engine.bundle.tasks import Task
from engine.support.arrays import Arrays
from engine.support.console import Parser, run_command
from engine.support.threads import CORES

DISTINCT_FRAMES = 60


class Replay(Backend):
    """Answers from memory what it has been asked before, so that the networks cost nothing."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.precision, self.batch = backend, backend.precision, backend.batch
        self._answers: dict[object, Arrays] = {}

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        if (key := (task, inputs["image"][:, ::16, ::16].tobytes())) not in self._answers:
            self._answers[key] = self._backend.run(task, inputs)
        return self._answers[key]

    def close(self) -> None:
        self._answers.clear()


def milliseconds_a_frame(
    translator: Translator, frames: Sequence[Any], domain: str
) -> tuple[float, float]:
    """On the clock, and of CPU time over all cores."""
    clocks: list[Callable[[], float]] = [time.perf_counter, time.process_time]
    starts = [clock() for clock in clocks]
    if not all(result.faces for result in translator.translations(frames, domain=domain)):
        raise EngineError("a frame was not edited, so its time means nothing")
    wall, cpu = (1000 * (clock() - start) for clock, start in zip(clocks, starts, strict=True))
    return wall / len(frames), cpu / len(frames)


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.stream", description=__doc__)
    parser.add_argument("--scene", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--frames", type=int, default=360)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--domain", default="smile")
    parser.add_argument("--face-detector")
    args = parser.parse_args(argv)
    bundle = open_bundle("faces")
    name, backend = open_backend(bundle, "openvino", "auto")
    print(f"{name} at {backend.precision} on {CORES} cores; milliseconds a frame")
    print(
        f"{'':20}{'in all':>20}{'besides the networks':>24}\n{'':20}"
        + f"{'clock':>12}{'CPU':>10}" * 2
    )
    whole = Translator(bundle, backend=backend, face_detector=args.face_detector)
    for scene in args.scene:
        distinct = list(footage(SCENES[scene], min(args.frames, DISTINCT_FRAMES)))
        frames = there_and_back(distinct, args.frames)
        with Translator(bundle, backend=Replay(backend), face_detector=args.face_detector) as rest:
            milliseconds_a_frame(rest, frames, args.domain)
            turns = [
                [milliseconds_a_frame(t, frames, args.domain) for t in (whole, rest)]
                for _ in range(args.rounds)
            ]
        cells = "".join(f"{wall:12.1f}{cpu:10.1f}" for wall, cpu in np.median(turns, axis=0))
        print(f"{scene:20}{cells}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
