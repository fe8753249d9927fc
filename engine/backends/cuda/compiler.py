"""Records the fast networks as CUDA graphs."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.cuda import Event, Stream
from triton import TritonError

from engine.backends.gpu.backend import power_of_two_from
from engine.backends.gpu.protocols import Slots
from engine.bundle.modules import Tensors, task_modules
from engine.bundle.tasks import GENERATING_TASKS, Task
from engine.bundle.trained import TrainedModel
from engine.errors import BackendError, one_line


def run_in_steps(module: nn.Module, inputs: Tensors, outputs: Tensors, step: int) -> None:
    for start in range(0, len(inputs["image"]), step):
        rows = slice(start, start + step)
        for name, values in module(**{key: batch[rows] for key, batch in inputs.items()}).items():
            outputs[name][rows] = values


def as_tensors(slots: Slots) -> Tensors:
    return {
        name: buffer.view(getattr(torch, layout.dtype.name)).view(layout.shape)
        for name, (buffer, layout) in slots.items()
    }


class Recording:
    def __init__(self, work: Callable[[], None], stream: Stream) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            work()  # cuDNN picks its kernels and Triton compiles ours, which a capture forbids
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            work()

    def launch(self, stream: Stream) -> None:
        with torch.cuda.stream(stream):
            self._graph.replay()

    def milliseconds(self, stream: Stream) -> float:
        start, end = Event(enable_timing=True), Event(enable_timing=True)
        self.launch(stream)
        start.record(stream)
        for _ in range(3):
            self.launch(stream)
        end.record(stream)
        end.synchronize()
        return start.elapsed_time(end)

    def close(self) -> None:
        self._graph.reset()


class TorchCompiler:
    def __init__(self, model: TrainedModel, dtype: torch.dtype) -> None:
        """`model` has been through `make_fast`."""
        self._modules = {task: module.cuda() for task, module in task_modules(model).items()}
        config, self._stream = model.network.config, Stream()
        self._bytes_a_pixel = config.widths[-1] * dtype.itemsize / config.size_multiple**2
        torch.cuda.synchronize()

    def compile(self, task: Task, inputs: Slots, outputs: Slots) -> Recording:
        given = as_tensors(inputs)
        work = partial(run_in_steps, self._modules[task], given, as_tensors(outputs))
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            steps = self._steps(task, given["image"])
            try:
                recordings = [Recording(partial(work, step), self._stream) for step in steps]
            except TritonError as error:
                raise BackendError(f"Triton cannot run a kernel: {one_line(error)}") from error
        return min(recordings, key=lambda recording: recording.milliseconds(self._stream))

    def _steps(self, task: Task, image: Tensor) -> set[int]:
        """The whole batch, and as many pictures as keep the bottleneck in the L2 cache."""
        count, height, width, _ = image.shape
        if task not in GENERATING_TASKS:
            return {count}
        cache = torch.cuda.get_device_properties(image.device).L2_cache_size
        fitting = int(cache / (2 * self._bytes_a_pixel * height * width))  # a layer's two sides
        return {count, min(count, power_of_two_from(fitting // 2 + 1))}

    def close(self) -> None:
        self._modules.clear()
        torch.cuda.empty_cache()
