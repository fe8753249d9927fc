"""The executor's `Driver`, on PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.cuda import Event, Stream

from engine.backends.libcuda import DEVICE
from engine.errors import BackendError, one_line
from engine.support.arrays import Array


class TorchDriver:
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
        self.copy(target, torch.from_numpy(source), len(source), stream)

    def download(self, target: Array, source: Tensor, stream: Stream) -> None:
        self.copy(torch.from_numpy(target), source, len(target), stream)

    def copy(self, target: Tensor, source: Tensor, nbytes: int, stream: Stream) -> None:
        with torch.cuda.stream(stream), torch.inference_mode():  # the caller's tensors may need it
            target, source = (side.view(-1).view(torch.uint8)[:nbytes] for side in (target, source))
            target.copy_(source, non_blocking=True)
