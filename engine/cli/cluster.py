"""`--ray`: a pool of Ray Data actors, each with a `Translator`. Ray schedules and retries."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest import mock

from engine.backends import CPU_BACKENDS
from engine.bundle import bundled_models
from engine.cli.files import FileJob, Listener, Tally
from engine.cli.plan import Move, is_video
from engine.edit.request import Options
from engine.errors import EngineError, UsageError, one_line
from engine.media.formats import VideoSettings
from engine.translator import Translator

STILLS_A_TASK = 32  # enough to fill batches, and little to redo when a worker dies

Job = tuple[dict[str, Any], Options, VideoSettings]  # the first is for `Translator`


class Worker:
    def __init__(self, job: Job) -> None:
        settings, options, video = job
        self._translator = Translator(**settings)
        self._job = FileJob(self._translator, options, video)

    def __call__(self, row: dict[str, str]) -> dict[str, str]:
        """A task that is run twice writes the same complete files twice."""
        moves = [Move(Path(a), Path(b), sample) for a, b, sample in json.loads(row["moves"])]
        failures: list[tuple[str, str]] = []
        tally = self._job.run(moves, Listener(lambda path, why: failures.append((str(path), why))))
        how = self._translator.backend, self._translator.precision
        return {"report": json.dumps([len(moves), asdict(tally), failures, how])}


def translate_on_cluster(
    moves: list[Move], job: Job, address: str, workers: int | None, listener: Listener
) -> tuple[Tally, str, str]:
    """The tally, and the backends and precisions that the workers used."""
    rows = [{"moves": json.dumps(task)} for task in _tasks(moves)]
    tally, used = Tally(), set()
    with _stdout_to_stderr(), _connected(address) as ray:
        resources = ray.cluster_resources()
        gpus = 0 if job[0]["backend"] in CPU_BACKENDS else int(resources.get("GPU", 0))
        room = gpus or int(resources.get("CPU", 0))
        wanted = workers or gpus or sum("CPU" in node["Resources"] for node in ray.nodes())
        if not 0 < wanted <= room:
            raise UsageError(f"the cluster has room for {room} workers, not {wanted}")
        reports = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
            Worker,
            fn_constructor_args=[(_with_absolute_paths(job[0]), *job[1:])],
            compute=ray.data.ActorPoolStrategy(size=min(wanted, len(rows))),
            num_cpus=0 if gpus else 1,
            num_gpus=1 if gpus else 0,
        )
        for row in reports.iter_batches(batch_size=None, prefetch_batches=0):
            for count, counts, failures, how in map(json.loads, row["report"]):
                tally += Tally(**counts)
                used.add(tuple(how))
                for path, cause in failures:
                    listener.failed(Path(path), cause)
                for _ in range(count):
                    listener.advanced()
    backends, precisions = ("+".join(sorted(set(names))) for names in zip(*used, strict=True))
    return tally, backends, precisions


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


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Ray prints its news, from Python and from C++, where --json goes."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":  # read at import: stay on the loopback interface, on any system
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise EngineError(
            "--ray needs Ray: in the project's folder, pip install '.[ray]'"
        ) from error
    try:
        # Even with the dashboard and usage reports off, that server probes for a cloud provider.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        yield ray
    except (ConnectionError, ray.exceptions.RayError) as error:
        cause = str(error).strip().splitlines()[-1] if str(error).strip() else one_line(error)
        raise EngineError(f"Ray failed: {cause}") from error
    finally:
        ray.shutdown()
