"""The time of each frame of a clip, counted from its first frame."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from threading import Lock

import av


class Clock:
    """It remembers the frames that have been read and are not yet done."""

    def __init__(self, rate: Fraction) -> None:
        self._step, self._lock = float(1 / rate), Lock()
        self._timings, self._first = deque[tuple[float, float]](), 0

    def watch(self, frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        origin, end = None, 0.0
        for frame in frames:
            if origin is None and frame.time is not None:
                origin = frame.time - end
            seconds = end if origin is None or frame.time is None else frame.time - origin
            duration = float(frame.duration * (frame.time_base or 0)) or self._step
            self._timings.append((seconds, duration))
            end = seconds + duration
            yield frame

    def timing(self, number: int) -> tuple[float, float]:
        """When the frame is shown, and for how long, in seconds."""
        with self._lock:
            return self._timings[number - self._first]

    def done(self, number: int) -> float:
        """The frame's time. It is forgotten, with those before it."""
        with self._lock:
            passed = [self._timings.popleft() for _ in range(self._first, number + 1)]
            self._first = number + 1
        return passed[-1][0]
