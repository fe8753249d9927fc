"""Builds the candidate engines, validates each against FP32, and keeps the fastest that passes."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from engine.backends.gpu.probes import LEAST_DECIBELS, decibels, probes, reference
from engine.backends.tensorrt import trial
from engine.backends.tensorrt.spec import EngineSpec
from engine.bundle import Bundle
from engine.bundle.tasks import Task
from engine.errors import BackendError
from engine.support.arrays import Arrays
from engine.support.cache import CacheEntry

log = logging.getLogger(__name__)

COMMAND = [sys.executable, "-P", "-m", trial.__name__]
PROGRESS_SECONDS, TIMEOUT_SECONDS = 15.0, 1800.0
PROBE_SIDES = 192, 256  # clipped to the optimization profile; the CPU runs these too


@dataclass(frozen=True)
class Finding:
    fusion: str
    failure: str | None = None
    decibels: float = 0.0
    frames_a_second: float = 0.0
    warnings: list[str] = field(default_factory=list)

    @property
    def correct(self) -> bool:
        return self.failure is None and self.decibels >= LEAST_DECIBELS

    def __str__(self) -> str:
        if self.failure is not None:
            return f"{self.fusion} failed ({self.failure})"
        speed = f"{self.frames_a_second:,.0f} frames/s at {self.decibels:.1f} dB"
        return f"{self.fusion} {speed}{'' if self.correct else f', under {LEAST_DECIBELS:g}'}"


@dataclass(frozen=True)
class Report:
    kept: str
    findings: list[Finding]

    @property
    def frames_a_second(self) -> float:
        return max(finding.frames_a_second for finding in self.findings if finding.correct)

    def __str__(self) -> str:
        return f"kept {self.kept}: {'; '.join(map(str, self.findings))}"


def validate(
    bundle: Bundle,
    spec: EngineSpec,
    fusions: Sequence[str],
    timings: CacheEntry,
    isolated: bool = True,
) -> tuple[bytes, Report]:
    """Unless `isolated`, the trials run in this process, and a crash in one ends it."""
    run_stage = _run_in_a_child if isolated else _run_here
    task = Task[spec.task]
    sides = np.clip(PROBE_SIDES, spec.smallest[1:], spec.largest[1:]).tolist()
    inputs = probes(bundle, task, sides[0], sides[1], spec.image_type)
    expected = reference(bundle, task, inputs)
    findings, plans = [], {}
    for fusion in fusions:
        log.info("building the TensorRT engine %s, %s; this is done once", spec.name, fusion)
        with TemporaryDirectory() as name:
            job = {
                "bundle": str(bundle.folder.resolve()),
                "spec": asdict(replace(spec, fusion=fusion)),
            }
            (folder := Path(name)).joinpath(trial.JOB).write_text(json.dumps(job))
            np.savez(folder / trial.PROBES, allow_pickle=False, **inputs)
            if failure := _build(folder, timings, run_stage) or run_stage("run", folder):
                findings.append(Finding(fusion, failure))
            else:
                findings.append(_score(folder, fusion, expected, spec.largest[0]))
                plans[fusion] = (folder / trial.PLAN).read_bytes()
    if not (correct := [finding for finding in findings if finding.correct]):
        raise BackendError(
            f"no correct TensorRT engine for {spec.name}: {'; '.join(map(str, findings))};"
            " try another precision or backend"
        )
    report = Report(max(correct, key=lambda finding: finding.frames_a_second).fusion, findings)
    log.log(logging.INFO if correct == findings else logging.WARNING, "%s: %s", spec.name, report)
    return plans[report.kept], report


def _build(
    folder: Path, timings: CacheEntry, run_stage: Callable[[str, Path], str | None]
) -> str | None:
    """The child works on a copy of the timing cache, which is kept only if its build succeeds."""
    copy = folder / trial.TIMINGS
    copy.write_bytes(timings.read() or b"")
    failure = run_stage("build", folder)
    if not failure and (measured := copy.read_bytes()):
        timings.write(measured)
    return failure


def _score(folder: Path, fusion: str, expected: Arrays, batch: int) -> Finding:
    with np.load(folder / trial.OUTPUTS) as outputs:
        score = decibels(dict(outputs), expected)
    speed = batch / float((folder / trial.SECONDS).read_text())
    return Finding(fusion, None, score, speed, json.loads((folder / trial.WARNINGS).read_bytes()))


def _run_here(stage: str, folder: Path) -> str | None:
    try:
        trial.main(stage, folder)
    except BackendError as error:
        return str(error)
    return None


def _run_in_a_child(stage: str, folder: Path) -> str | None:
    """Why it failed, if it did."""
    command, messages = [*COMMAND, stage, str(folder)], folder / "messages"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with messages.open("wb") as sink:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, env=environment
        )
    try:
        status = _wait(child)
    finally:
        child.kill()
        child.wait()
    if status is None:
        return f"not done after {TIMEOUT_SECONDS:.0f} s"
    last = messages.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
    if status < 0:
        return f"signal {-status} {last}".strip()
    return (last or f"status {status}") if status else None


def _wait(child: subprocess.Popen[bytes]) -> int | None:
    start = time.monotonic()
    while time.monotonic() - start < TIMEOUT_SECONDS:
        try:
            return child.wait(PROGRESS_SECONDS)
        except subprocess.TimeoutExpired:
            log.info("still building, after %.0f s", time.monotonic() - start)
    return None
