"""Stands for NVIDIA's driver and for a built engine, where the real ones need a GPU."""

from unittest.mock import create_autospec

from engine.backends.tensorrt.library import trt


class FakeLibcuda:
    """It answers the questions that are asked before any work starts."""

    def __init__(self, cuda=13, capability=89, compute_mode=0):
        self._version = 1000 * cuda
        self._attributes = {75: capability // 10, 76: capability % 10, 20: compute_mode}

    def cuInit(self, _):
        return 0

    def cuDeviceGet(self, *_):
        return 0

    def cuDeviceGetName(self, name, *_):
        name.value = b"a GPU"

    def cuDeviceGetAttribute(self, value, attribute, _):
        value._obj.value = self._attributes[attribute]

    def cuDriverGetVersion(self, value):
        value._obj.value = self._version


def fake_runtime():
    """Only the methods that the real bindings have can be called on it."""
    kinds = trt.Runtime, trt.ICudaEngine, trt.IRuntimeConfig, trt.IRuntimeCache
    runtime, engine, config, cache = (create_autospec(kind, instance=True) for kind in kinds)
    context = create_autospec(trt.IExecutionContext, instance=True)
    runtime.deserialize_cuda_engine.return_value = engine
    engine.create_runtime_config.return_value = config
    engine.create_execution_context.return_value = context
    config.create_runtime_cache.return_value = cache
    cache.serialize.return_value = b"kernels"
    context.update_device_memory_size_for_shapes.return_value = 16
    return runtime, cache
