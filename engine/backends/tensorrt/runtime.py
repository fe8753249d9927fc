"""Loads a built engine, and runs it at one shape as a CUDA graph."""

import ctypes
from functools import cache
from typing import Any

from engine.backends.gpu.protocols import Driver, Slots
from engine.backends.libcuda import CudaGraph
from engine.backends.tensorrt.library import RTX, checked, logger, trt
from engine.support.cache import CacheEntry

# Allocate for one shape alone, which can be far below the optimization profile's maximum.
ALLOCATION = trt.ExecutionContextAllocationStrategy.USER_MANAGED


@cache  # it must outlive every engine
def _runtime() -> Any:
    logger().errors.clear()
    try:
        runtime = trt.Runtime(logger())
    except TypeError:  # how its bindings report a null pointer
        runtime = None
    if runtime is not None and logger().errors:
        # One that failed to start crashes when it is used, and when it is freed. So it never is.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime))
        runtime = None
    return checked(runtime, "start")


class Engine:
    """`kernels` keeps what TensorRT-RTX compiles for this GPU as it runs, for the next process."""

    def __init__(self, plan: bytes, driver: Driver, kernels: CacheEntry | None = None) -> None:
        self._engine = checked(_runtime().deserialize_cuda_engine(plan), "load the engine")
        self.driver, self._kernels = driver, kernels if RTX else None
        if RTX:  # it swaps in faster kernels as it runs, so it has to record its own graphs
            self._config = self._engine.create_runtime_config()
            self._config.set_execution_context_allocation_strategy(ALLOCATION)
            self._config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            self._compiled = self._config.create_runtime_cache()
            if kernels and (saved := kernels.read()):
                self._compiled.deserialize(saved)  # it stays empty if they are for another driver
            checked(self._config.set_runtime_cache(self._compiled), "use its runtime cache")

    def new_context(self) -> Any:
        context = self._engine.create_execution_context(self._config if RTX else ALLOCATION)
        return checked(context, "make an execution context")

    def save_kernels(self) -> None:
        if self._kernels:
            self._kernels.write(bytes(self._compiled.serialize()))


class Execution:
    """A graph holds on to its context's state, so each shape has a context of its own."""

    def __init__(self, engine: Engine, inputs: Slots, outputs: Slots, stream: Any) -> None:
        """It records on `stream`, which nothing else may use meanwhile."""
        self._driver, self._graph = engine.driver, None
        self._context = context = engine.new_context()
        for name, slot in inputs.items():
            checked(context.set_input_shape(name, slot.layout.shape), f"shape {name}")
        for name, slot in (inputs | outputs).items():
            checked(context.set_tensor_address(name, slot.buffer.data_ptr()), f"bind {name}")
        size = max(context.update_device_memory_size_for_shapes(), 1)
        self._memory: Any = self._driver.zeros(size, stream)
        context.set_device_memory(self._memory.data_ptr(), size)
        self.launch(stream)  # the first run at a shape does work that a capture forbids
        stream.synchronize()
        engine.save_kernels()
        if not RTX:
            self._graph = CudaGraph(self._enqueue, self._driver.handle(stream))

    def launch(self, stream: Any) -> None:
        (self._graph.launch if self._graph else self._enqueue)(self._driver.handle(stream))

    def close(self) -> None:
        if self._graph:
            self._graph.close()
        self._context = self._memory = None

    def _enqueue(self, stream: int) -> None:
        checked(self._context.execute_async_v3(stream), "run the engine")
