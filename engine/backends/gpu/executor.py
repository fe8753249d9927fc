"""Feeds a GPU: pinned double buffers, and a stream each for upload, compute and download.

A call to `run` takes one of two lanes and holds the lock only while it enqueues, so one thread's
copies overlap another's compute. All compute is on one stream, in the order that it was asked for.
"""

import weakref
from collections import OrderedDict
from math import prod
from queue import SimpleQueue
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from engine.backends.gpu.backend import (
    MAX_BATCH_PIXELS,
    DeviceArrays,
    GpuBackend,
    device_layout,
    pieces,
    power_of_two_from,
)
from engine.backends.gpu.protocols import Buffer, Compiler, Driver, Program, Slot, Slots
from engine.bundle.signature import Signature
from engine.bundle.tasks import Layout, Layouts, Task
from engine.errors import BackendError
from engine.support.arrays import Array, Arrays

# Each program keeps its own activations, so both their number and their size are bounded.
KEPT_PROGRAMS, KEPT_PIXELS = 32, 2 * MAX_BATCH_PIXELS


class _Loaded(NamedTuple):
    program: Program
    inputs: Slots
    outputs: Slots


class _Lane:
    def __init__(self) -> None:
        self.pinned: Arrays = {}
        self.device: dict[str, Buffer] = {}
        self.done: Any = None

    def view(self, name: str, layout: Layout) -> Array:
        return self.pinned[name][: layout.nbytes].view(layout.dtype).reshape(layout.shape)


def padded_batch(count: int) -> int:
    """Short batches share a few programs, since each costs a capture and its own memory."""
    return min(power_of_two_from(count), count + -count % 8)


class Executor:
    def __init__(
        self, driver: Driver, compiler: Compiler, signatures: dict[Task, Signature]
    ) -> None:
        self._driver, self._compiler, self._signatures = driver, compiler, signatures
        self._loaded: OrderedDict[tuple[Task, Layout], _Loaded] = OrderedDict()
        self._lanes: SimpleQueue[_Lane] = SimpleQueue()
        self._lock = Lock()
        self._closed = False
        with driver.current():
            self._upload, self._compute, self._download = (driver.stream() for _ in range(3))
            self._handover: Any = driver.event()
            self.stream = driver.handle(self._compute)
            for _ in range(GpuBackend.lanes):
                lane = _Lane()
                lane.done = driver.event()
                self._lanes.put(lane)

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        image = inputs["image"]
        layouts = self._signatures[task].outputs(Layout(image.shape, image.dtype))
        outputs = {name: np.empty(*layout) for name, layout in layouts.items()}
        lane = self._lanes.get()
        try:
            self._check_open()
            with self._driver.current():
                for given, wanted in zip(
                    pieces(inputs, image), pieces(outputs, image), strict=True
                ):
                    self._run_piece(lane, task, given, wanted)
        finally:
            self._lanes.put(lane)
        return outputs

    def enqueue(self, task: Task, inputs: DeviceArrays, outputs: DeviceArrays) -> None:
        image = inputs["image"]
        with self._lock, self._driver.current():
            self._check_open()
            for given, wanted in zip(pieces(inputs, image), pieces(outputs, image), strict=True):
                self._launch(task, device_layout(given["image"]), given, wanted)

    def close(self) -> None:
        """Call it once. It waits for the calls that are under way."""
        lanes = [self._lanes.get() for _ in range(GpuBackend.lanes)]
        try:
            with self._lock, self._driver.current():
                self._closed = True
                self._release(lanes)
        finally:
            for lane in lanes:  # so that a late call is refused, and does not hang
                self._lanes.put(lane)

    def _release(self, lanes: list[_Lane]) -> None:
        """pycuda frees a thing only where its context is current, so every reference ends here."""
        self._upload.synchronize()
        self._download.synchronize()
        self._evict(programs=0, pixels=0)
        for lane in lanes:
            lane.pinned, lane.device, lane.done = {}, {}, None
        self._upload = self._compute = self._download = self._handover = None
        self._compiler.close()

    def _check_open(self) -> None:
        if self._closed:
            raise BackendError("the backend is closed")

    def _run_piece(self, lane: _Lane, task: Task, inputs: Arrays, outputs: Arrays) -> None:
        driver, signature = self._driver, self._signatures[task]
        image = Layout(inputs["image"].shape, inputs["image"].dtype)
        given, wanted = signature.inputs(image), signature.outputs(image)
        self._make_room(lane, given | wanted)
        for name, layout in given.items():
            lane.view(name, layout)[...] = inputs[name]
        with self._lock:
            for name, layout in given.items():
                driver.upload(lane.device[name], lane.pinned[name][: layout.nbytes], self._upload)
            self._follow(self._compute, self._upload)
            self._launch(task, image, lane.device, lane.device)
            self._follow(self._download, self._compute)
            for name, layout in wanted.items():
                target = lane.pinned[name][: layout.nbytes]
                driver.download(target, lane.device[name], self._download)
            lane.done.record(self._download)
        lane.done.synchronize()
        for name, layout in wanted.items():
            outputs[name][...] = lane.view(name, layout)

    def _follow(self, stream: Any, leader: Any) -> None:
        self._handover.record(leader)
        self._driver.wait(stream, self._handover)

    def _make_room(self, lane: _Lane, layouts: Layouts) -> None:
        for name, layout in layouts.items():
            if len(lane.pinned.get(name, ())) < layout.nbytes:
                with self._lock:  # freeing memory can spoil another thread's capture
                    lane.device[name] = self._zeros(layout)
                    lane.pinned[name] = self._driver.pinned(layout.nbytes)

    def _zeros(self, layout: Layout) -> Buffer:
        buffer = self._driver.zeros(layout.nbytes, self._compute)
        self._compute.synchronize()  # other streams will use it
        return buffer

    def _launch(
        self, task: Task, image: Layout, inputs: DeviceArrays, outputs: DeviceArrays
    ) -> None:
        loaded, signature = self._load(task, image), self._signatures[task]
        for name, layout in signature.inputs(image).items():
            target = loaded.inputs[name].buffer
            self._driver.copy(target, inputs[name], layout.nbytes, self._compute)
        loaded.program.launch(self._compute)
        for name, layout in signature.outputs(image).items():
            source = loaded.outputs[name].buffer
            self._driver.copy(outputs[name], source, layout.nbytes, self._compute)

    def _load(self, task: Task, image: Layout) -> _Loaded:
        image = Layout((padded_batch(image.shape[0]), *image.shape[1:]), image.dtype)
        if (task, image) not in self._loaded:
            self._evict(KEPT_PROGRAMS - 1, KEPT_PIXELS - _pixels(image))
            signature = self._signatures[task]
            inputs, outputs = (
                {name: Slot(self._zeros(layout), layout) for name, layout in layouts.items()}
                for layouts in (signature.inputs(image), signature.outputs(image))
            )
            try:
                program = self._compiler.compile(task, inputs, outputs)
            except BaseException:  # the traceback would hold the memory past its context
                inputs.clear()
                outputs.clear()
                raise
            self._loaded[task, image] = _Loaded(program, inputs, outputs)
        self._loaded.move_to_end((task, image))
        return self._loaded[task, image]

    def _evict(self, programs: int, pixels: int) -> None:
        self._compute.synchronize()
        while self._loaded and (
            len(self._loaded) > programs or sum(_pixels(key[1]) for key in self._loaded) > pixels
        ):
            self._loaded.popitem(last=False)[1].program.close()


def _pixels(image: Layout) -> int:
    return prod(image.shape[:3])


class ExecutorBackend(GpuBackend):
    """A backend that runs through an `Executor`, given its own driver and compiler."""

    def start(self, driver: Driver, compiler: Compiler) -> None:
        self._executor = Executor(driver, compiler, self.signatures)
        self.stream = self._executor.stream
        self._close = weakref.finalize(self, self._executor.close)

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        return self._executor.run(task, inputs)

    def enqueue(self, task: Task, inputs: DeviceArrays, outputs: DeviceArrays) -> None:
        self._executor.enqueue(task, inputs, outputs)

    def close(self) -> None:
        self.stream = None
        self._close()
