"""OpenVINO, the tuned CPU path."""

from collections import OrderedDict
from threading import Lock
from typing import Any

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
KEPT_SHAPES = 8
PARALLEL_PICTURES = 8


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
        self._compiled: OrderedDict[tuple[object, ...], _Compiled] = OrderedDict()
        self._lock = Lock()

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        image = inputs["image"]
        key = task, image.dtype, image.shape[1:], len(image) > 1
        with self._lock:
            if key not in self._compiled:
                if len(self._compiled) == KEPT_SHAPES:
                    self._compiled.popitem(last=False)
                self._compiled[key] = self._compile(task, inputs)
            self._compiled.move_to_end(key)
            return self._compiled[key].run(inputs)

    def _compile(self, task: Task, inputs: Arrays) -> _Compiled:
        graph = task_graph(self._bundle, task, inputs["image"].dtype)
        model = self._core.read_model(graph.SerializeToString())
        model.reshape({name: [1, *batch.shape[1:]] for name, batch in inputs.items()})
        rewrite_convolutions(model, self.precision)
        return _Compiled(self._core, model, HINTS[self.precision], len(inputs["image"]) > 1)

    def close(self) -> None:
        with self._lock:
            self._compiled.clear()
