"""Hands tensors to a GPU backend and back, in the order of the caller's stream."""

import torch
from torch import Tensor

from engine.backends.gpu.backend import GpuBackend, device_layout
from engine.bundle.tasks import Task


def run_on_device(backend: GpuBackend, task: Task, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    inputs = {name: tensor.contiguous() for name, tensor in inputs.items()}
    image = inputs["image"]
    outputs = {
        name: image.new_empty(shape, dtype=getattr(torch, dtype.name))
        for name, (shape, dtype) in backend.signatures[task].outputs(device_layout(image)).items()
    }
    if not image.is_cuda:
        backend.enqueue(task, inputs, outputs)
    elif backend.stream is None:
        torch.cuda.current_stream(image.device).synchronize()
        backend.enqueue(task, inputs, outputs)
    else:
        callers = torch.cuda.current_stream(image.device)
        ours = torch.cuda.ExternalStream(backend.stream, image.device)
        ours.wait_stream(callers)
        try:
            backend.enqueue(task, inputs, outputs)
        finally:  # this also keeps PyTorch from reusing the tensors' memory too soon
            callers.wait_stream(ours)
    return outputs
