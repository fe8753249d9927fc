"""The executor's `Driver`, on pycuda, for deployments without PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pycuda.driver as cuda

from engine.backends.gpu.protocols import Buffer
from engine.backends.libcuda import DEVICE
from engine.errors import BackendError, one_line
from engine.support.arrays import Array

NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: never wait for another library's default stream


@cache
def _primary_context() -> Any:
    """The one that TensorRT, PyTorch and the video decoders share."""
    cuda.init()
    return cuda.Device(DEVICE).retain_primary_context()


class DeviceMemory:
    def __init__(self, nbytes: int) -> None:
        self._allocation = cuda.mem_alloc(nbytes)

    def data_ptr(self) -> int:
        return int(self._allocation)


class PycudaDriver:
    @contextmanager
    def current(self) -> Iterator[None]:
        try:
            _primary_context().push()
            try:
                yield
            finally:
                cuda.Context.pop()
        except cuda.Error as error:
            raise BackendError(f"the GPU failed: {one_line(error)}") from error

    def stream(self) -> Any:
        return cuda.Stream(NON_BLOCKING)

    def handle(self, stream: Any) -> int:
        return stream.handle

    def event(self) -> Any:
        return cuda.Event(cuda.event_flags.DISABLE_TIMING)

    def wait(self, stream: Any, event: Any) -> None:
        stream.wait_for_event(event)

    def zeros(self, nbytes: int, stream: Any) -> Buffer:
        memory = DeviceMemory(nbytes)
        cuda.memset_d8_async(memory.data_ptr(), 0, nbytes, stream)
        return memory

    def pinned(self, nbytes: int) -> Array:
        return cuda.pagelocked_empty(nbytes, np.uint8)

    def upload(self, target: Buffer, source: Array, stream: Any) -> None:
        cuda.memcpy_htod_async(target.data_ptr(), source, stream)

    def download(self, target: Array, source: Buffer, stream: Any) -> None:
        cuda.memcpy_dtoh_async(target, source.data_ptr(), stream)

    def copy(self, target: Buffer, source: Buffer, nbytes: int, stream: Any) -> None:
        cuda.memcpy_dtod_async(target.data_ptr(), source.data_ptr(), nbytes, stream)
