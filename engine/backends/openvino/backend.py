"""OpenVINO, the tuned CPU path."""

from collections import Counter, OrderedDict, defaultdict
from functools import partial
from itertools import islice
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from engine.backends.base import Backend
from engine.backends.libraries import openvino_core
from engine.backends.openvino import int8
from engine.backends.openvino.compiled_cache import cached
from engine.bundle import Bundle
from engine.bundle.tasks import RETOUCH_TASKS, Part, Task
from engine.errors import BackendError
from engine.support.arrays import Arrays

HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
KEPT_GRAPHS = 20
PARALLEL_PICTURES = 16
QUEUE_DEPTH = 4  # pictures a stream, so that none waits for Python
LARGE_PIXELS = 512 * 512  # above it, a graph's buffers are too big to hold several times over
# A task's first sizes get graphs of their own. Later ones share a slower graph that takes any size,
# until so many pictures have had one size that compiling for it pays.
FIXED_SIZES, PICTURES_TO_COMPILE = 2, 64
ANY = -1


class _Key(NamedTuple):
    task: Task
    part: Part
    image_type: np.dtype
    height: int
    width: int
    parallel: bool


def _input_names(model: Any) -> set[str]:
    """An input also has the names of the steps after it that turned out to do nothing."""
    return {name for value in model.inputs for name in value.names}


class _Compiled:
    """One graph at one fixed size, which OpenVINO runs much faster than a dynamic one.

    Pictures go through one at a time, so none depends on its batch and each stays in cache. A
    lone picture gets every core; in a batch, each gets its own share of them.
    """

    def __init__(self, compiled: Any) -> None:
        self._lock = Lock()
        self._inputs = _input_names(compiled)
        self._outputs = [output.any_name for output in compiled.outputs]
        lanes = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        queued = 1 if lanes == 1 else QUEUE_DEPTH * lanes
        self._requests = [compiled.create_infer_request() for _ in range(queued)]

    def run(self, inputs: Arrays) -> Arrays:
        with self._lock:
            return self._run(inputs)

    def _run(self, inputs: Arrays) -> Arrays:
        count, lanes = len(inputs["image"]), len(self._requests)
        first = self._requests[0]
        outputs = {
            name: np.empty((count, *data.shape[1:]), data.dtype)
            for name in self._outputs
            for data in [first.get_tensor(name).data]
        }
        lanes = min(lanes, count)
        for index in range(count + lanes):
            request = self._requests[index % lanes]
            if index >= lanes:
                request.wait()
                for name, batch in outputs.items():
                    batch[index - lanes] = request.get_tensor(name).data[0]
            if index < count:
                for name in self._inputs & inputs.keys():
                    request.get_tensor(name).data[0] = inputs[name][index]
                if lanes == 1:
                    request.infer(share_outputs=True)  # spares a hand-over between threads
                else:
                    request.start_async()
        return outputs


class _AnySize:
    def __init__(self, compiled: Any) -> None:
        self._lock = Lock()
        self._inputs, self._request = _input_names(compiled), compiled.create_infer_request()

    def run(self, inputs: Arrays) -> Arrays:
        names = self._inputs & inputs.keys()
        with self._lock:
            rows = [
                self._request.infer({name: inputs[name][index : index + 1] for name in names})
                for index in range(len(inputs["image"]))
            ]
        return {port.any_name: np.concatenate([row[port] for row in rows]) for port in rows[0]}


class OpenVinoBackend(Backend):
    def __init__(self, bundle: Bundle, precision: str, weight_bits: int | None = None) -> None:
        """`weight_bits` is for calibration, which may have INT8 simulated in floats."""
        self._core, self._bundle = openvino_core(), bundle
        native = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        floats, check = "bf16" if "BF16" in native else "fp32", bundle.manifest.int8
        if precision == "int8" and not bundle.ranges:
            raise BackendError("this bundle has no int8: export it with --calibrate")
        if precision in ("auto", "int8") and bundle.ranges:
            weight_bits = weight_bits or int8.exact_weight_bits()
        if precision == "auto":
            precision = "int8" if check and weight_bits and check.passes(weight_bits) else floats
        elif not (weight_bits if precision == "int8" else precision.upper() in native):
            raise BackendError(f"this CPU has no {precision} arithmetic")  # OpenVINO would not say
        self.precision, self._floats = precision, floats if precision == "int8" else precision
        self._weight_bits = weight_bits or 8
        self._streams = min(
            self._core.get_property("CPU", "RANGE_FOR_STREAMS")[1], PARALLEL_PICTURES
        )
        self.batch = max(self.batch, 2 * self._streams)
        self._compiled: OrderedDict[_Key, _Compiled | _AnySize] = OrderedDict()
        self._seen: defaultdict[Task, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._lock = Lock()

    @property
    def can_warp(self) -> bool:
        return self._floats != "fp16"  # under BF16, all after the last convolution stays FP32

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        return self._run(task, "whole", inputs)

    def run_shared(self, task: Task, inputs: Arrays, rows: list[int]) -> Arrays:
        shared = {"image": inputs["image"]}
        shared |= self._run(task, "content", shared)
        return self._run(task, "generator", inputs | {k: v[rows] for k, v in shared.items()})

    def _run(self, task: Task, part: Part, inputs: Arrays) -> Arrays:
        openvino_core()  # which refuses a forked process
        count, height, width, _ = inputs["image"].shape
        parallel = count > 1 and height * width <= LARGE_PIXELS
        key = _Key(task, part, inputs["image"].dtype, height, width, parallel)
        with self._lock:
            if not self._deserves_a_graph(task, (height, width), count):
                key = key._replace(height=ANY, width=ANY, parallel=False)
            if key not in self._compiled:
                self._make_room(key)
                kind = _AnySize if key.height == ANY else _Compiled
                self._compiled[key] = kind(self._open(key, inputs))
            self._compiled.move_to_end(key)
            compiled = self._compiled[key]
        return compiled.run(inputs)

    def _deserves_a_graph(self, task: Task, size: tuple[int, int], count: int) -> bool:
        seen = self._seen[task]
        seen[size] += count
        return size in islice(seen, FIXED_SIZES) or seen[size] >= PICTURES_TO_COMPILE

    def _make_room(self, new: _Key) -> None:
        for old in list(self._compiled):
            other_size = (old.height, old.width) != (new.height, new.width)
            if other_size and old.height * old.width > LARGE_PIXELS:
                del self._compiled[old]
        if len(self._compiled) == KEPT_GRAPHS:
            self._compiled.popitem(last=False)

    def _open(self, key: _Key, inputs: Arrays) -> Any:
        # Retouching works out positions, which a half type could not tell apart.
        floats = "fp32" if key.task in RETOUCH_TASKS else self._floats
        config: dict[str, object] = {"INFERENCE_PRECISION_HINT": HINTS[floats]}
        config["ENABLE_CPU_PINNING"] = False
        if key.parallel:
            config |= {"NUM_STREAMS": str(self._streams), "PERFORMANCE_HINT": "THROUGHPUT"}
        build = partial(self._compile, key, inputs, config)
        if identity := self._bundle.identity:
            return cached(
                self._core, (identity, self.precision, self._weight_bits, key), config, build
            )
        return build()

    def _compile(self, key: _Key, inputs: Arrays, config: dict[str, object]) -> Any:
        # These import onnx, which is slow to load and which a warm run does not need.
        from engine.backends.openvino.passes import rewrite_enlargements, rewrite_layers
        from engine.bundle.graphs import task_graph

        graph = task_graph(self._bundle, key.task, key.image_type, key.part)
        model = self._core.read_model(graph.SerializeToString())
        names = _input_names(model) & inputs.keys()
        shapes = {name: [1, *inputs[name].shape[1:]] for name in names}
        for name, shape in shapes.items():
            if key.height == ANY and len(shape) == 4:
                shape[slice(1, 3) if name == "image" else slice(2, 4)] = ANY, ANY
        model.reshape(shapes)
        ranges = self._bundle.ranges if self.precision == "int8" else None
        if key.task in RETOUCH_TASKS:
            rewrite_enlargements(model)
        else:
            rewrite_layers(model, self._floats, ranges, self._weight_bits)
        return self._core.compile_model(model, "CPU", config)

    def close(self) -> None:
        with self._lock:
            self._compiled.clear()
