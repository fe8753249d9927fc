"""The few calls that go straight to NVIDIA's driver.

Finding the GPU must cost nothing where there is none, pycuda has no CUDA graphs, and a copy through
PyTorch is slow to start.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_ulonglong, c_void_p
from functools import cache
from typing import NamedTuple

from engine.errors import BackendError

DEVICE = 0  # CUDA_VISIBLE_DEVICES says which GPU that is

# From cuda.h
_ERROR_STUB_LIBRARY, _ERROR_NO_DEVICE = 34, 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_COMPUTE_MODE, _EXCLUSIVE_PROCESS = 20, 3
_CAPTURE_THREAD_LOCAL = 1
_FIRST_DRIVERS = {12: 525, 13: 580}  # for each major release of CUDA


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


def _device() -> c_int:
    device = c_int()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), DEVICE)
    return device


def find_gpu() -> Gpu:
    device, major, minor, name = _device(), c_int(), c_int(), ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), device)
    _call("cuDeviceGetAttribute", byref(major), _CAPABILITY_MAJOR, device)
    _call("cuDeviceGetAttribute", byref(minor), _CAPABILITY_MINOR, device)
    return Gpu(name.value.decode(), 10 * major.value + minor.value)


def is_exclusive() -> bool:
    """Whether only one process at a time may use the GPU."""
    mode = c_int()
    _call("cuDeviceGetAttribute", byref(mode), _COMPUTE_MODE, _device())
    return mode.value == _EXCLUSIVE_PROCESS


def require_driver(cuda: int, library: str, remedy: str) -> None:
    """On a driver that is too old, a library for this major release of CUDA can crash."""
    version = c_int()
    _call("cuDriverGetVersion", byref(version))
    if (major := version.value // 1000) < cuda:
        driver = f"driver {_FIRST_DRIVERS[cuda]}" if cuda in _FIRST_DRIVERS else "a newer driver"
        raise BackendError(
            f"{library} is for CUDA {cuda}, and this driver is for CUDA {major}:"
            f" install {driver}, or {remedy}"
        )


@cache
def _primary_context() -> c_void_p:
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), _device())
    return context


def use_primary_context() -> None:
    """PyTorch makes it current in a thread only when one of its own calls needs it."""
    _call("cuCtxSetCurrent", _primary_context())


def copy_on_device(target: int, source: int, nbytes: int, stream: int) -> None:
    addresses = c_ulonglong(target), c_ulonglong(source)
    _call("cuMemcpyDtoDAsync_v2", *addresses, c_size_t(nbytes), c_void_p(stream))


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
