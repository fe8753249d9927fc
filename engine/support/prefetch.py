"""Overlaps the stages of a job: reading, translating and writing each get a thread."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")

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
