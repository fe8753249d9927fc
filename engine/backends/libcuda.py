"""The few calls that go straight to NVIDIA's driver.

Finding the GPU must cost nothing where there is none, and pycuda has no CUDA graphs.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_ulonglong, c_void_p
from functools import cache
from typing import NamedTuple

from engine.errors import BackendError

DEVICE = 0  # CUDA_VISIBLE_DEVICES says which GPU that is

# From cuda.h
_ERROR_STUB_LIBRARY, _ERROR_NO_DEVICE = 34, 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_CAPTURE_THREAD_LOCAL = 1


class NoGpuError(BackendError):
    """The machine has no NVIDIA GPU, as against one that does not work."""


class Gpu(NamedTuple):
    name: str
    capability: int  # 86 for 8.6


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise NoGpuError("no NVIDIA driver is installed") from error


def _call(function: str, *arguments: object) -> None:
    status = getattr(_driver(), function)(*arguments)
    if status in (_ERROR_STUB_LIBRARY, _ERROR_NO_DEVICE):
        raise NoGpuError("the NVIDIA driver finds no GPU")
    if status:
        text = c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise BackendError(f"{function} failed with {status}: {(text.value or b'?').decode()}")


def find_gpu() -> Gpu:
    device, major, minor, name = c_int(), c_int(), c_int(), ctypes.create_string_buffer(256)
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), DEVICE)
    _call("cuDeviceGetName", name, len(name), device)
    _call("cuDeviceGetAttribute", byref(major), _CAPABILITY_MAJOR, device)
    _call("cuDeviceGetAttribute", byref(minor), _CAPABILITY_MINOR, device)
    return Gpu(name.value.decode(), 10 * major.value + minor.value)


class CudaGraph:
    """What `enqueue` puts on a stream, recorded. Make, launch and close it with a context current.

    `enqueue` must have run once before, so that it has nothing left to load or allocate.
    """

    def __init__(self, enqueue: Callable[[int], None], stream: int) -> None:
        graph, self._executable = c_void_p(), c_void_p()
        _call("cuStreamBeginCapture_v2", c_void_p(stream), _CAPTURE_THREAD_LOCAL)
        try:
            enqueue(stream)
        finally:
            _call("cuStreamEndCapture", c_void_p(stream), byref(graph))
        try:
            _call("cuGraphInstantiateWithFlags", byref(self._executable), graph, c_ulonglong(0))
        finally:
            _call("cuGraphDestroy", graph)

    def launch(self, stream: int) -> None:
        _call("cuGraphLaunch", self._executable, c_void_p(stream))

    def close(self) -> None:
        _call("cuGraphExecDestroy", self._executable)
