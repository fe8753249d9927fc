"""`--ray`: splits a job's files into tasks, for Ray actors that each have a `Translator`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from engine.backends import CPU_BACKENDS
from engine.bundle import bundled_models
from engine.cli.direction import Direction
from engine.cli.files import FileJob
from engine.cli.outcome import Listener, Outcome
from engine.cli.plan import Move
from engine.edit.request import Options
from engine.integrations.ray import run_on_actors
from engine.media.formats import VideoSettings
from engine.media.images import PictureSettings
from engine.media.kinds import Kind
from engine.translator import Translator

STILLS_A_TASK = 32  # enough to fill batches, and little to redo when a worker dies

# `Translator` gets the first, and `FileJob` the rest.
Job = tuple[dict[str, Any], Options, VideoSettings, PictureSettings, Direction]
Task = list[tuple[str, str, Any, str, int]]  # moves, as plain values


class Worker:
    def __init__(self, job: Job) -> None:
        self._translator = Translator(**job[0])
        self._job = FileJob(self._translator, *job[1:])

    def __call__(self, task: Task) -> object:
        """A task that is run twice writes the same complete files twice."""
        moves = [Move(Path(a), Path(b), Kind(*kind), *rest) for a, b, kind, *rest in task]  # type: ignore[arg-type]
        outcomes = self._job.run(moves, Listener(lambda _: None))
        how = self._translator.backend, self._translator.precision
        return list(map(asdict, outcomes)), self._translator.stopwatch.take(), how


def translate_on_cluster(
    moves: list[Move], job: Job, address: str, workers: int | None, listener: Listener
) -> tuple[list[Outcome], dict[str, Any]]:
    """Also gives the backends and precisions that the workers used, and their stages."""
    outcomes, stages, used = [], Counter[str](), set()
    as_given = {str(move.target.absolute()): move for move in moves}

    def note(report: Any) -> None:
        entries, seconds, how = report
        stages.update(seconds)
        used.add(tuple(how))
        for entry in entries:
            move = as_given[entry["output"]]
            outcomes.append(
                replace(Outcome(**entry), input=str(move.source), output=str(move.target))
            )
            listener.told(outcomes[-1])
            listener.advanced()

    run_on_actors(
        partial(Worker, (_with_absolute_paths(job[0]), *job[1:])),
        list(_tasks(moves)),
        note,
        address=address,
        workers=workers,
        use_gpus=job[0]["backend"] not in CPU_BACKENDS,
    )
    backends, precisions = ("+".join(sorted(set(names))) for names in zip(*used, strict=True))
    return outcomes, {"backend": backends, "precision": precisions, "stages": dict(stages)}


def _tasks(moves: list[Move]) -> Iterator[Task]:
    """Videos first, one a task, since they take longest."""
    videos = [[move] for move in moves if move.kind.is_video]
    stills = [move for move in moves if not move.kind.is_video]
    parts = [stills[at : at + STILLS_A_TASK] for at in range(0, len(stills), STILLS_A_TASK)]
    for task in videos + parts:
        yield [
            (str(m.source.absolute()), str(m.target.absolute()), m.kind, m.format, m.sample)
            for m in task
        ]


def _with_absolute_paths(settings: dict[str, Any]) -> dict[str, Any]:
    words = None, "cascade", *bundled_models()
    paths = {name: settings[name] for name in ("model", "face_detector")}
    return settings | {k: Path(path).absolute() for k, path in paths.items() if path not in words}
