"""Stands for the CUDA driver, to test our own ordering. It shows nothing about a GPU.

A stream runs nothing until someone waits for it, and then no more than was waited for. So a wait
that is missing gives stale data every time, where a GPU would give it now and then.
"""

import ctypes
import threading
import weakref
from contextlib import contextmanager

import numpy as np

from engine.backends import open_backend
from engine.backends.gpu.executor import ExecutorBackend

_running = threading.RLock()


class Stream:
    def __init__(self):
        self.work, self.done = [], 0

    def run_to(self, position):
        with _running:
            while self.done < position:
                step, self.work[self.done] = self.work[self.done], None
                self.done += 1
                step()

    def synchronize(self):
        self.run_to(len(self.work))


class Event:
    def __init__(self, driver):
        self._driver = driver

    def record(self, stream):
        self.mark = stream, len(stream.work)

    def synchronize(self):
        self._driver.before_blocking()
        Stream.run_to(*self.mark)


class Memory:
    def __init__(self, nbytes):
        self.bytes = np.full(nbytes, 0xFF, np.uint8)

    def data_ptr(self):
        return self.bytes.ctypes.data


class FakeDriver:
    def __init__(self):
        self.streams, self.live, self.freed_outside = [], 0, 0
        self.before_blocking = lambda: None
        self._thread = threading.local()

    @contextmanager
    def current(self):
        self._thread.depth = self._depth() + 1
        try:
            yield
        finally:
            self._thread.depth -= 1

    def _depth(self):
        return getattr(self._thread, "depth", 0)

    def _owned(self, thing):
        def free():
            self.live -= 1
            self.freed_outside += not self._depth()

        assert self._depth(), "no context is current in this thread"
        self.live += 1
        weakref.finalize(thing, free)
        return thing

    def _enqueue(self, stream, step):
        assert self._depth(), "no context is current in this thread"
        stream.work.append(step)

    def stream(self):
        self.streams.append(Stream())
        return self.streams[-1]

    def handle(self, stream):
        return id(stream)

    def event(self):
        return self._owned(Event(self))

    def wait(self, stream, event):
        mark = event.mark
        self._enqueue(stream, lambda: Stream.run_to(*mark))

    def zeros(self, nbytes, stream):
        memory = self._owned(Memory(nbytes))
        self._enqueue(stream, lambda: memory.bytes.fill(0))
        return memory

    def pinned(self, nbytes):
        return self._owned(np.full(nbytes, 0xFF, np.uint8))

    def upload(self, target, source, stream):
        self._enqueue(stream, lambda: np.copyto(target.bytes[: len(source)], source))

    def download(self, target, source, stream):
        self._enqueue(stream, lambda: np.copyto(target, source.bytes[: len(target)]))

    def copy(self, target, source, nbytes, stream):
        assert all(nbytes <= getattr(side, "bytes", side).nbytes for side in (target, source))
        self._enqueue(stream, lambda: ctypes.memmove(target.data_ptr(), source.data_ptr(), nbytes))


class CpuProgram:
    """The bundle's real graph, run by ONNX Runtime when the stream reaches it."""

    def __init__(self, backend, task, inputs, outputs):
        self._backend, self._task = backend, task
        self._inputs, self._outputs = (
            {k: v.bytes.view(dtype).reshape(shape) for k, (v, (shape, dtype)) in slots.items()}
            for slots in (inputs, outputs)
        )
        self.closed = False

    def launch(self, stream):
        stream.work.append(self._run)

    def _run(self):
        assert not self.closed
        for name, values in self._backend.run(self._task, self._inputs).items():
            self._outputs[name][...] = values

    def close(self):
        self.closed = True


class BackendOnFakeDriver(ExecutorBackend):
    device = "cpu"

    class Compiler:
        def __init__(self, bundle):
            self.backend, self.shapes = open_backend(bundle, "onnxruntime", "fp32")[1], []

        def compile(self, task, inputs, outputs):
            self.shapes.append(inputs["image"].layout.shape[:3])
            return CpuProgram(self.backend, task, inputs, outputs)

        def close(self):
            self.backend.close()

    def __init__(self, bundle):
        super().__init__(bundle, "fp32")
        self.driver, self.compiler = FakeDriver(), self.Compiler(bundle)
        self.start(self.driver, self.compiler)

    def enqueue(self, task, inputs, outputs):
        super().enqueue(task, inputs, outputs)
        next(s for s in self.driver.streams if id(s) == self.stream).synchronize()
