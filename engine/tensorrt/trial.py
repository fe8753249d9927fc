"""One candidate engine's trial: build it, run the probes, time it.

It runs as a process of its own, since a fault in a plugin or in TensorRT ends the process. Its one
argument is a folder that holds the job and the probes, and that takes the results.
"""

import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from dmit_core.schema import build as build_record
from engine.backends.base import Task
from engine.bundle import open_bundle
from engine.cli.console import run_command
from engine.errors import BackendError, one_line
from engine.gpu.driver import Driver, Program, Slots
from engine.gpu.pipeline import Pipeline
from engine.graphs import Signature
from engine.tensorrt.recipe import Recipe

JOB, PROBES, PLAN, OUTPUTS, RESULT = "job.json", "probes.npz", "plan", "outputs.npz", "result.json"


def seconds_a_launch(program: Program, driver: Driver) -> float:
    stream, times = driver.stream(), []
    for _ in range(7):
        start = time.perf_counter()
        for _ in range(4):
            program.launch(stream)
        stream.synchronize()
        times.append((time.perf_counter() - start) / 4)
    return median(times[2:])


class _Candidate:
    """A compiler for one engine, which keeps the last program at hand to be timed."""

    def __init__(self, plan: bytes, driver: Driver) -> None:
        self._plan, self._driver = plan, driver
        self._engine: Any = None

    def compile(self, task: Task, inputs: Slots, outputs: Slots) -> Program:
        from engine.tensorrt.runtime import Execution, load_engine

        self._engine = self._engine or load_engine(self._plan)
        self.last = Execution(self._engine, self._driver, inputs, outputs)
        return self.last

    def close(self) -> None:
        self._engine = None


def run(folder: Path) -> int:
    try:
        from engine.tensorrt.builder import build
        from engine.tensorrt.driver import PycudaDriver

        job, driver = json.loads((folder / JOB).read_bytes()), PycudaDriver()
        bundle, recipe = open_bundle(Path(job["bundle"])), build_record(Recipe, job["recipe"])
        plan, warnings = build(bundle, recipe, Path(job["timing_cache"]))
    except ImportError as error:
        raise BackendError(one_line(error)) from error
    task, candidate = Task[recipe.task], _Candidate(plan, driver)
    pipeline = Pipeline(driver, candidate, {task: Signature(bundle, task)})
    try:
        probes = dict(np.load(folder / PROBES))
        outputs = pipeline.run(task, probes)
        # Real pictures, at the shape that the engine was tuned for: zeros would run faster.
        shapes = Signature(bundle, task).inputs(recipe.image(recipe.largest))
        pipeline.run(task, {k: np.resize(probes[k][:1], v.shape) for k, v in shapes.items()})
        with driver.current():
            seconds = seconds_a_launch(candidate.last, driver)
    finally:
        pipeline.close()
    np.savez(folder / OUTPUTS, allow_pickle=False, **outputs)
    (folder / PLAN).write_bytes(plan)
    (folder / RESULT).write_text(json.dumps({"seconds": seconds, "warnings": warnings}))
    return 0


if __name__ == "__main__":
    sys.exit(run_command(lambda: run(Path(sys.argv[1]))))
