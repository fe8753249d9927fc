"""One candidate engine's trial: `build` it, then `run` it on the probes and time it.

Each stage is a process of its own, where the GPU allows it. A fault in TensorRT or a plugin then
ends only that, and the engine has to load where no plugin is registered. A folder holds the job,
and takes the results.
"""

import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from dmit_core import schema
from engine.backends.gpu.executor import Executor
from engine.backends.gpu.protocols import Driver, Program, Slots
from engine.backends.tensorrt.driver import open_driver
from engine.backends.tensorrt.spec import EngineSpec
from engine.bundle import Bundle, open_bundle
from engine.bundle.signature import Signature
from engine.bundle.tasks import Task
from engine.errors import BackendError, one_line
from engine.support.console import run_command

JOB, PROBES, TIMINGS = "job.json", "probes.npz", "timings"
PLAN, WARNINGS, OUTPUTS, SECONDS = "plan", "warnings.json", "outputs.npz", "seconds"


class _Candidate:
    """A compiler for one engine, which keeps the last program at hand to be timed."""

    def __init__(self, plan: bytes, driver: Driver) -> None:
        self._plan, self._driver = plan, driver
        self._engine: Any = None
        self._stream: Any = None

    def compile(self, task: Task, inputs: Slots, outputs: Slots) -> Program:
        from engine.backends.tensorrt.runtime import Engine, Execution

        if self._engine is None:
            self._engine, self._stream = Engine(self._plan, self._driver), self._driver.stream()
        self._last = Execution(self._engine, inputs, outputs, self._stream)
        return self._last

    def seconds_a_batch(self) -> float:
        stream, times = self._stream, []
        for _ in range(7):
            start = time.perf_counter()
            for _ in range(4):
                self._last.launch(stream)
            stream.synchronize()
            times.append((time.perf_counter() - start) / 4)
        return median(times[2:])

    def close(self) -> None:
        self._engine = self._stream = None


def build(folder: Path, bundle: Bundle, spec: EngineSpec) -> None:
    from engine.backends.tensorrt import builder

    plan, warnings = builder.build(bundle, spec, folder / TIMINGS)
    (folder / PLAN).write_bytes(plan)
    (folder / WARNINGS).write_text(json.dumps(warnings))


def run(folder: Path, bundle: Bundle, spec: EngineSpec) -> None:
    task, driver, probes = Task[spec.task], open_driver(), dict(np.load(folder / PROBES))
    candidate = _Candidate((folder / PLAN).read_bytes(), driver)
    signature = Signature(bundle, task)
    executor = Executor(driver, candidate, {task: signature})
    try:
        np.savez(folder / OUTPUTS, allow_pickle=False, **executor.run(task, probes))
        # Timed at the shape that it was tuned for, and on real values: zeros would run faster.
        shapes = signature.inputs(spec.image(spec.largest))
        executor.run(task, {k: np.resize(probes[k][:1], v.shape) for k, v in shapes.items()})
        with driver.current():
            (folder / SECONDS).write_text(str(candidate.seconds_a_batch()))
    finally:
        executor.close()


def main(stage: str, folder: Path) -> int:
    job = json.loads((folder / JOB).read_bytes())
    bundle, spec = open_bundle(Path(job["bundle"])), schema.build(EngineSpec, job["spec"])
    try:
        if stage == "build":
            build(folder, bundle, spec)
        else:
            run(folder, bundle, spec)
    except ImportError as error:
        raise BackendError(one_line(error)) from error
    return 0


if __name__ == "__main__":
    sys.exit(run_command(lambda: main(sys.argv[1], Path(sys.argv[2]))))
