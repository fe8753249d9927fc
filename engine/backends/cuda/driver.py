"""The executor's `Driver`, on PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.cuda import Event, Stream

from engine.backends.libcuda import DEVICE, copy_on_device, use_primary_context
from engine.errors import BackendError, one_line
from engine.support.arrays import Array


class TorchDriver:
    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise BackendError(f"PyTorch {torch.__version__} cannot use this GPU or its driver")

    @contextmanager
    def current(self) -> Iterator[None]:
        """The same modes for every caller, since buffers and graphs outlive the first one."""
        try:
            with (
                torch.cuda.device(DEVICE),
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast("cuda", enabled=False),
            ):
                use_primary_context()
                yield
        except RuntimeError as error:
            raise BackendError(f"the GPU failed: {one_line(error)}") from error

    def stream(self) -> Stream:
        return Stream()

    def handle(self, stream: Stream) -> int:
        return stream.cuda_stream

    def event(self) -> Event:
        return Event()

    def wait(self, stream: Stream, event: Event) -> None:
        stream.wait_event(event)

    def zeros(self, nbytes: int, stream: Stream) -> Tensor:
        with torch.cuda.stream(stream):
            return torch.zeros(nbytes, dtype=torch.uint8, device="cuda")

    def pinned(self, nbytes: int) -> Array:
        return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

    def upload(self, target: Tensor, source: Array, stream: Stream) -> None:
        with torch.cuda.stream(stream):
            target[: len(source)].copy_(torch.from_numpy(source), non_blocking=True)

    def download(self, target: Array, source: Tensor, stream: Stream) -> None:
        with torch.cuda.stream(stream):
            torch.from_numpy(target).copy_(source[: len(target)], non_blocking=True)

    def copy(self, target: Tensor, source: Tensor, nbytes: int, stream: Stream) -> None:
        """Through PyTorch, a call's several copies would take longer than a small batch does."""
        copy_on_device(target.data_ptr(), source.data_ptr(), nbytes, stream.cuda_stream)
