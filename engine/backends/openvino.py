"""OpenVINO, the tuned CPU path."""

from collections import OrderedDict
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from engine.arrays import Arrays
from engine.backends.base import Backend, Task
from engine.backends.libraries import import_openvino
from engine.backends.rewrites import rewrite_convolutions
from engine.bundle import Bundle
from engine.errors import BackendError
from engine.graphs import task_graph

ov = import_openvino()

HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
KEPT_GRAPHS = 8
PARALLEL_PICTURES = 8
LARGE_PIXELS = 512 * 512  # above it, a graph's buffers are too big to hold several times over


class _Key(NamedTuple):
    task: Task
    image_type: np.dtype
    height: int
    width: int
    parallel: bool


class _Compiled:
    """One graph at one fixed size, which OpenVINO runs much faster than a dynamic one.

    Pictures go through one at a time, so none depends on its batch and each stays in cache. A
    lone picture gets every core; in a batch, each gets its own share of them.
    """

    def __init__(self, core: Any, model: Any, hint: str, parallel: bool) -> None:
        config: dict[str, object] = {"INFERENCE_PRECISION_HINT": hint, "ENABLE_CPU_PINNING": False}
        if parallel:
            cores = core.get_property("CPU", "RANGE_FOR_STREAMS")[1]
            config["NUM_STREAMS"] = str(min(cores, PARALLEL_PICTURES))
            config["PERFORMANCE_HINT"] = "THROUGHPUT"
        compiled = core.compile_model(model, "CPU", config)
        self._outputs = [output.any_name for output in compiled.outputs]
        lanes = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._requests = [compiled.create_infer_request() for _ in range(lanes)]

    def run(self, inputs: Arrays) -> Arrays:
        count, lanes = len(inputs["image"]), len(self._requests)
        first = self._requests[0]
        outputs = {
            name: np.empty((count, *data.shape[1:]), data.dtype)
            for name in self._outputs
            for data in [first.get_tensor(name).data]
        }
        for index in range(count + lanes):
            request = self._requests[index % lanes]
            if index >= lanes:
                request.wait()
                for name, batch in outputs.items():
                    batch[index - lanes] = request.get_tensor(name).data[0]
            if index < count:
                for name, batch in inputs.items():
                    request.get_tensor(name).data[0] = batch[index]
                if lanes == 1:
                    request.infer(share_outputs=True)  # spares a hand-over between threads
                else:
                    request.start_async()
        return outputs


class OpenVinoBackend(Backend):
    def __init__(self, bundle: Bundle, precision: str) -> None:
        self._core = ov.Core()
        native = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision == "auto":
            precision = "bf16" if "BF16" in native else "fp32"
        if precision.upper() not in native:  # OpenVINO would run FP32 without a word
            raise BackendError(f"this CPU has no {precision} arithmetic")
        self.precision = precision
        self._bundle = bundle
        self._compiled: OrderedDict[_Key, _Compiled] = OrderedDict()
        self._lock = Lock()

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        count, height, width, _ = inputs["image"].shape
        parallel = count > 1 and height * width <= LARGE_PIXELS
        key = _Key(task, inputs["image"].dtype, height, width, parallel)
        with self._lock:
            if key not in self._compiled:
                self._make_room(key)
                self._compiled[key] = self._compile(key, inputs)
            self._compiled.move_to_end(key)
            return self._compiled[key].run(inputs)

    def _make_room(self, new: _Key) -> None:
        for old in list(self._compiled):
            other_size = (old.height, old.width) != (new.height, new.width)
            if other_size and old.height * old.width > LARGE_PIXELS:
                del self._compiled[old]
        if len(self._compiled) == KEPT_GRAPHS:
            self._compiled.popitem(last=False)

    def _compile(self, key: _Key, inputs: Arrays) -> _Compiled:
        graph = task_graph(self._bundle, key.task, key.image_type)
        model = self._core.read_model(graph.SerializeToString())
        model.reshape({name: [1, *batch.shape[1:]] for name, batch in inputs.items()})
        rewrite_convolutions(model, self.precision)
        return _Compiled(self._core, model, HINTS[self.precision], key.parallel)

    def close(self) -> None:
        with self._lock:
            self._compiled.clear()
