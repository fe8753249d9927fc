"""The ways in which work overlaps: prefetching, sharing out, taking turns and time limits."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event, Thread
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_END: Any = object()


@contextmanager
def prefetch(items: Iterable[Item], depth: int) -> Iterator[Iterator[Item]]:
    """Iterate in another thread, up to `depth` items ahead. The thread ends with the block."""
    source = iter(items)
    worker = ThreadPoolExecutor(1)

    def results() -> Iterator[Item]:
        pending = deque(worker.submit(next, source, _END) for _ in range(depth))
        while (item := pending.popleft().result()) is not _END:
            pending.append(worker.submit(next, source, _END))
            yield item

    try:
        yield results()
    finally:
        worker.shutdown(cancel_futures=True)


def within(seconds: float, work: Callable[[], object]) -> bool:
    """Whether the work ended in time. If not, it is left to a thread that delays no exit."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    if is_done := bool(wait([outcome], seconds).done):
        outcome.result()
    return is_done


class Workers:
    """A thread for each core, started when there is work for it, and ended with the block."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(CORES)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list((self._pool.map if len(items) > 1 else map)(work, items))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()


class Turns:
    """One batch's place in line. Batches run side by side, but pass each of `steps` in order."""

    def __init__(self, steps: Iterable[str], previous: "Turns | None") -> None:
        self._passed = {step: Event() for step in steps}
        self._before = previous._passed if previous else None

    @contextmanager
    def take(self, step: str, *, again: bool = False) -> Iterator[None]:
        """With `again`, this batch will come back to the step, and the next one waits for that."""
        if self._before and step in self._passed:
            self._before[step].wait()
        yield
        if step in self._passed and not again:
            self._passed[step].set()

    def finish(self) -> None:
        """Pass every step that was left out, or that failed."""
        for step in self._passed:
            with self.take(step):
                pass
