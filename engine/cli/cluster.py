"""`--ray`: splits a job's files into tasks, for Ray actors that each have a `Translator`."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from engine.backends import CPU_BACKENDS
from engine.bundle import bundled_models
from engine.cli.files import FileJob, Listener, Tally
from engine.cli.plan import Move, is_video
from engine.edit.request import Options
from engine.integrations.ray import run_on_actors
from engine.media.formats import VideoSettings
from engine.translator import Translator

STILLS_A_TASK = 32  # enough to fill batches, and little to redo when a worker dies

Job = tuple[dict[str, Any], Options, VideoSettings]  # the first is for `Translator`


class Worker:
    def __init__(self, job: Job) -> None:
        settings, options, video = job
        self._translator = Translator(**settings)
        self._job = FileJob(self._translator, options, video)

    def __call__(self, task: list[tuple[str, str, int]]) -> object:
        """A task that is run twice writes the same complete files twice."""
        moves = [Move(Path(source), Path(target), sample) for source, target, sample in task]
        failures: list[tuple[str, str]] = []
        tally = self._job.run(moves, Listener(lambda path, why: failures.append((str(path), why))))
        how = self._translator.backend, self._translator.precision
        return len(moves), asdict(tally), failures, how


def translate_on_cluster(
    moves: list[Move], job: Job, address: str, workers: int | None, listener: Listener
) -> tuple[Tally, str, str]:
    """The tally, and the backends and precisions that the workers used."""
    tallies, used = [], set()

    def note(report: Any) -> None:
        count, counts, failures, how = report
        tallies.append(Tally(**counts))
        used.add(tuple(how))
        for path, cause in failures:
            listener.failed(Path(path), cause)
        for _ in range(count):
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
    return sum(tallies, Tally()), backends, precisions


def _tasks(moves: list[Move]) -> Iterator[list[tuple[str, str, int]]]:
    """Videos first, one a task, since they take longest."""
    videos = [[move] for move in moves if is_video(move.source)]
    stills = [move for move in moves if not is_video(move.source)]
    parts = [stills[at : at + STILLS_A_TASK] for at in range(0, len(stills), STILLS_A_TASK)]
    for task in videos + parts:
        yield [(str(m.source.absolute()), str(m.target.absolute()), m.sample) for m in task]


def _with_absolute_paths(settings: dict[str, Any]) -> dict[str, Any]:
    words = None, "cascade", *bundled_models()
    paths = {name: settings[name] for name in ("model", "face_detector")}
    return settings | {k: Path(path).absolute() for k, path in paths.items() if path not in words}
