"""Runs tasks on a pool of Ray Data actors. Ray schedules them, and retries if an actor dies."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from engine.errors import EngineError, UsageError, one_line

WorkerFactory = Callable[[], Callable[[Any], Any]]


class Actor:
    """Tasks and results travel as JSON, so that Ray Data infers no column types from them."""

    def __init__(self, make_worker: WorkerFactory) -> None:
        self._worker = make_worker()

    def __call__(self, row: dict[str, str]) -> dict[str, str]:
        return {"result": json.dumps(self._worker(json.loads(row["task"])))}


def run_on_actors(
    make_worker: WorkerFactory,
    tasks: Sequence[object],
    on_result: Callable[[Any], None],
    *,
    address: str,
    workers: int | None,
    use_gpus: bool,
) -> None:
    """Each actor calls `make_worker` once, and then its worker on one task at a time.

    A task may run twice, and results come in any order. Unless `workers` is given, there is one
    actor for each GPU, or else for each machine.
    """
    rows = [{"task": json.dumps(task)} for task in tasks]
    with _stdout_to_stderr(), _connected(address) as ray:
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0)) if use_gpus else 0
        room = gpus or int(resources.get("CPU", 0))
        wanted = workers or gpus or sum("CPU" in node["Resources"] for node in ray.nodes())
        if not 0 < wanted <= room:
            raise UsageError(f"the cluster has room for {room} workers, not {wanted}")
        results = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
            Actor,
            fn_constructor_args=[make_worker],
            compute=ray.data.ActorPoolStrategy(size=min(wanted, len(rows))),
            num_cpus=0 if gpus else 1,
            num_gpus=1 if gpus else 0,
        )
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            for result in batch["result"]:
                on_result(json.loads(result))


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Ray prints messages, from Python and from C++, to the stdout that is kept for results."""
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
        # Ray starts this server even with the dashboard and usage reports off, and the server
        # then queries the cloud providers' metadata addresses. No supported setting stops it.
        # The method is private, so pyproject.toml allows only the release that is tested.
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
