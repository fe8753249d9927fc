"""Ctrl-C, SIGTERM and SIGHUP end a command soon, and leave no partial file."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Thread

from engine.support.atomic import discard_unfinished

SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
GRACE_SECONDS, PATIENT_SECONDS = 0.4, 30.0


@dataclass
class _State:
    received: list[int] = field(default_factory=list)
    stop: Event | None = None  # set by the first signal, in place of an interrupt
    grace_seconds: float = GRACE_SECONDS


_state = _State()


def run_until_signal(command: Callable[[], int]) -> int:
    """For a process's main thread. The status after a signal is 128 and its number."""
    alarm, wake = os.pipe()
    if sys.platform != "win32":
        # A handler waits for the main thread, which may be deep in a library. This does not.
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        Thread(target=_watch, args=(alarm,), daemon=True).start()
    for number in SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _handle)
    status = command()
    return 128 + _state.received[0] if _state.received else status


@contextmanager
def patience(stop: Event | None = None) -> Iterator[None]:
    """For work that must end in order. With `stop`, the first signal only sets that."""
    _state.stop, _state.grace_seconds = stop, PATIENT_SECONDS
    try:
        yield
    finally:
        _state.stop, _state.grace_seconds = None, GRACE_SECONDS


def _handle(number: int, _: object) -> None:
    _state.received.append(number)
    if _state.stop is None or len(_state.received) > 1:
        raise KeyboardInterrupt
    _state.stop.set()


def _watch(alarm: int) -> None:
    while (number := os.read(alarm, 1)[0]) not in SIGNALS:
        pass
    deadline = time.monotonic() + _state.grace_seconds
    while time.monotonic() < deadline and len(_state.received) < 2:
        time.sleep(0.02)
    discard_unfinished()
    os._exit(128 + number)
