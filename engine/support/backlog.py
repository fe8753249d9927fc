"""Keeps a slow reader close behind a live source, by dropping what has waited too long."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from threading import Condition, Event, Thread
from typing import Generic, TypeVar

Item = TypeVar("Item")

POLL_SECONDS = 0.05


class Backlog(Generic[Item]):
    """A thread takes each item as it comes. The source's error follows the items before it.

    A run of items is dropped only up to one that `resumes`, and never one that `stays`.
    """

    def __init__(
        self,
        source: Iterable[Item],
        seconds: float,
        *,
        resumes: Callable[[Item], bool] = lambda _: True,
        stays: Callable[[Item], bool] = lambda _: False,
        stop: Event | None = None,
    ) -> None:
        self.dropped = 0
        self._seconds, self._resumes, self._stays = seconds, resumes, stays
        self._waiting: deque[tuple[float, Item]] = deque()  # each with the time that it came
        self._changed, self._stop, self._closed = Condition(), stop or Event(), False
        self._error: BaseException | None = None
        # A daemon, since nothing can interrupt a source that has stalled.
        self._thread = Thread(target=self._receive, args=(source,), daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Item]:
        while not self._stop.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._waiting or self._closed, POLL_SECONDS):
                    continue
                if not self._waiting:
                    break
                self._shed()
                item = self._waiting.popleft()[1]
            yield item
        if self._error:
            raise self._error

    @property
    def is_reading(self) -> bool:
        return self._thread.is_alive()

    def close(self, patience_seconds: float = 0.25) -> None:
        self._closed = True
        self._thread.join(patience_seconds)

    def _receive(self, source: Iterable[Item]) -> None:
        try:
            for item in source:
                with self._changed:
                    self._waiting.append((time.monotonic(), item))
                    if self._resumes(item):
                        self._shed()
                    self._changed.notify()
                if self._closed:
                    break
        except BaseException as error:
            self._error = error
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _shed(self) -> None:
        oldest, stale = time.monotonic() - self._seconds, 0
        for index, (came, item) in enumerate(self._waiting):
            stale = index if self._resumes(item) else stale
            if came >= oldest:
                break
        kept = [entry for _ in range(stale) if self._stays((entry := self._waiting.popleft())[1])]
        self._waiting.extendleft(reversed(kept))
        self.dropped += stale - len(kept)
