"""Adds up the seconds that a job spends in each stage, over all of its threads."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TypeVar

Item = TypeVar("Item")


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._lock, self._thread = threading.Lock(), threading.local()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """The time of a stage inside another counts for the inner one alone."""
        outer, start = getattr(self._thread, "stage", None), perf_counter()
        self._thread.stage = name
        try:
            yield
        finally:
            self._thread.stage, seconds = outer, perf_counter() - start
            with self._lock:
                self._seconds[name] += seconds
                if outer:
                    self._seconds[outer] -= seconds

    def timed(self, name: str, items: Iterable[Item]) -> Iterator[Item]:
        """Counts the time that each item takes to come."""
        source = iter(items)
        while True:
            with self.stage(name):
                try:
                    item = next(source)
                except StopIteration:
                    return
            yield item

    def take(self) -> dict[str, float]:
        """The seconds in each stage since the last call."""
        with self._lock:
            seconds, self._seconds = self._seconds, defaultdict(float)
        return dict(seconds)
