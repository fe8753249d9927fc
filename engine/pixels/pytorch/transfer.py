"""Moves data to and from the device, and orders that against the work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from math import prod
from typing import Any

import torch
from torch import Tensor

from engine.errors import BackendError, one_line
from engine.pixels.geometry import Size
from engine.support.arrays import Array

# Compositing holds about 100 bytes a pixel, which this keeps to a tenth of a GPU's memory.
MEMORY_A_PIXEL, CPU_PIXELS = 1000, 12_000_000


class Transfer:
    """On a GPU, the work has one stream, and large copies overlap it on two more."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self._is_gpu = self.device.type == "cuda"
        self._pixels_at_once = CPU_PIXELS
        if self._is_gpu:
            if not torch.cuda.is_available():
                raise BackendError(f"release {torch.__version__} cannot use this GPU")
            self._work, self._up, self._down = (torch.cuda.Stream(self.device) for _ in range(3))
            memory = torch.cuda.get_device_properties(self.device).total_memory
            self._pixels_at_once = memory // MEMORY_A_PIXEL

    @contextmanager
    def active(self) -> Iterator[None]:
        """The same modes for every caller, since tensors pass between their threads and ours."""
        try:
            with (
                torch.cuda.stream(self._work) if self._is_gpu else nullcontext(),
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast(self.device.type, enabled=False),
            ):
                yield
        except torch.OutOfMemoryError as error:
            raise BackendError(f"try a smaller batch: {one_line(error)}") from error

    def in_parts(self, indices: Sequence[int], sizes: Sequence[Size]) -> Iterator[Sequence[int]]:
        """As many at once as memory allows, when each is padded to the largest of `sizes`."""
        step = max(1, self._pixels_at_once // prod(map(max, zip(*sizes, strict=True))))
        return (indices[start : start + step] for start in range(0, len(indices), step))

    def copy(self, tensor: Tensor) -> Tensor:
        """Copy a caller's tensor on the caller's stream, and have the work wait for that."""
        with torch.inference_mode(False):
            own = tensor.clone(memory_format=torch.contiguous_format)
        if self._is_gpu:
            self._work.wait_stream(torch.cuda.current_stream(self.device))
            own.record_stream(self._work)
        return own

    def staging(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self._is_gpu)

    def upload(self, array: Array) -> Tensor:
        tensor = torch.tensor(array, device="cpu")
        return tensor.pin_memory().to(self.device, non_blocking=True) if self._is_gpu else tensor

    def upload_staged(self, staged: Tensor) -> Tensor:
        if not self._is_gpu:
            return staged
        with torch.cuda.stream(self._up):
            tensor = staged.to(self.device, non_blocking=True)
        self._work.wait_stream(self._up)
        tensor.record_stream(self._work)
        return tensor

    def download(self, tensor: Tensor) -> Callable[[], Array]:
        tensor = tensor.contiguous()
        if not self._is_gpu:
            return tensor.numpy
        staged = self.staging(tensor.shape, tensor.dtype)
        self._down.wait_stream(self._work)
        tensor.record_stream(self._down)
        with torch.cuda.stream(self._down):
            staged.copy_(tensor, non_blocking=True)
            wait = self.mark()

        def result() -> Array:
            wait()
            return staged.numpy()

        return result

    def mark(self) -> Callable[[], Any]:
        if not self._is_gpu:
            return lambda: None
        return torch.cuda.current_stream(self.device).record_event().synchronize
