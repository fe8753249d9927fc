"""Replays a step as one CUDA graph: its thousands of kernels take less time than launches."""

from collections.abc import Callable
from typing import Any

import torch

from dmit_core.checkpoint import Tensors

PLAIN_CALLS = 2  # in which cuDNN picks its kernels, which a recording forbids


class Replay:
    """`work` must launch the same kernels for every batch, and never wait for the GPU."""

    def __init__(self, work: Callable[[Any], Tensors]) -> None:
        self._work, self._calls = work, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, batch: Any) -> Tensors:
        self._calls += 1
        if self._calls <= PLAIN_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                results = self._work(batch)
            torch.cuda.synchronize()
            return results
        if self._calls == PLAIN_CALLS + 1:
            self._batch = type(batch)(*(tensor.clone() for tensor in batch))
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(self._graph, None, self._stream, "thread_local"):
                self._results = self._work(self._batch)
        for recorded, tensor in zip(self._batch, batch, strict=True):
            recorded.copy_(tensor)
        self._graph.replay()
        values = torch.stack(list(self._results.values()))  # the next replay overwrites its own
        return dict(zip(self._results, values, strict=True))
