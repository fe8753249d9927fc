"""Hands tensors to a GPU backend and back, in the order of the caller's stream."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from engine.backends.gpu.backend import GpuBackend, device_layout
from engine.bundle.modules import Tensors
from engine.bundle.tasks import Task
from engine.errors import BackendError, InputError
from engine.support.arrays import Array, check_size


def take(array: Any, device: torch.device, ranks: tuple[int, ...]) -> Tensor:
    """A checked tensor over the caller's pictures, which is not ours to change."""
    if not hasattr(array, "__dlpack__"):
        raise InputError(f"a picture on the GPU was followed by a {type(array).__name__}")
    tensor = array if isinstance(array, Tensor) else from_dlpack(array)
    if tensor.device != device:
        raise InputError(f"a picture is on {tensor.device}, and the engine on {device}")
    if tensor.dtype not in (torch.uint8, torch.uint16):
        raise InputError(f"a picture must be a uint8 or uint16 array, not {tensor.dtype}")
    if tensor.ndim not in ranks or tensor.shape[-1] != 3 or 0 in tensor.shape[-3:]:
        raise InputError(f"a picture's shape must be (height, width, 3), not {tuple(tensor.shape)}")
    check_size(tensor.shape[-2], tensor.shape[-3])
    if tensor is not array and tensor.is_cuda:
        # DLPack made our stream wait for its owner's, but its owner's would not wait for ours.
        tensor = tensor.clone()
        torch.cuda.current_stream(device).synchronize()
    return tensor


def upload(vectors: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(vectors, np.float32)).to(device, non_blocking=True)


def run_on_device(backend: GpuBackend, task: Task, inputs: Tensors) -> Tensors:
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
    if task is Task.LAYERS and not sum(layer.sum() for layer in outputs.values()).isfinite():  # type: ignore[union-attr]
        raise BackendError(f"the model's output is not finite at {backend.precision}")
    return outputs
