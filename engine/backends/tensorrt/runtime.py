"""Runs a built engine at one shape, as a CUDA graph."""

from functools import cache
from typing import Any

from engine.backends.gpu.protocols import Driver, Slots
from engine.backends.libcuda import CudaGraph, Gpu
from engine.backends.tensorrt.library import NAME, RTX, checked, logger, trt
from engine.errors import BackendError


@cache  # it must outlive every engine
def _runtime() -> Any:
    try:
        return trt.Runtime(logger())
    except TypeError:  # how its bindings report a null pointer
        return checked(None, "start")


def check_support(gpu: Gpu) -> None:
    """Fails now, while `auto` can still choose another backend, and not at the first build."""
    if gpu.capability < 75 or (RTX and not hasattr(trt.ComputeCapability, f"SM{gpu.capability}")):
        raise BackendError(f"{NAME} does not support the {gpu.name}")
    _runtime()


def load_engine(plan: bytes) -> Any:
    return checked(_runtime().deserialize_cuda_engine(plan), "load the engine")


class Execution:
    """A graph holds on to its context's state, so each shape has a context of its own."""

    def __init__(self, engine: Any, driver: Driver, inputs: Slots, outputs: Slots) -> None:
        self._driver, self._graph = driver, None
        # Allocate for this shape alone, which can be far below the optimization profile's maximum.
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if RTX:  # it swaps in faster kernels as it runs, so it has to record its own graphs
            self._config = engine.create_runtime_config()
            self._config.set_execution_context_allocation_strategy(strategy)
            self._config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        context = engine.create_execution_context(self._config if RTX else strategy)
        self._context = checked(context, "make an execution context")
        for name, slot in inputs.items():
            checked(context.set_input_shape(name, slot.layout.shape), f"shape {name}")
        for name, slot in (inputs | outputs).items():
            checked(context.set_tensor_address(name, slot.buffer.data_ptr()), f"bind {name}")
        stream, size = driver.stream(), max(context.update_device_memory_size_for_shapes(), 1)
        self._memory: Any = driver.zeros(size, stream)
        context.set_device_memory(self._memory.data_ptr(), size)
        self.launch(stream)  # the first run at a shape does work that a capture forbids
        stream.synchronize()
        if not RTX:
            self._graph = CudaGraph(self._enqueue, driver.handle(stream))

    def launch(self, stream: Any) -> None:
        (self._graph.launch if self._graph else self._enqueue)(self._driver.handle(stream))

    def close(self) -> None:
        if self._graph:
            self._graph.close()
        self._context = self._memory = None

    def _enqueue(self, stream: int) -> None:
        checked(self._context.execute_async_v3(stream), "run the engine")
