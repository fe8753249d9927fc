"""What a GPU backend offers beyond `Backend`."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from engine.backends.base import Backend
from engine.backends.gpu.eight_bits import FORMATS, check_support
from engine.backends.libcuda import DEVICE, find_gpu
from engine.bundle import Bundle
from engine.bundle.signature import Signature
from engine.bundle.tasks import Layout, Task
from engine.errors import BackendError

MAX_BATCH, FULL_BATCH_SIDE = 32, 512  # larger pictures go in smaller batches
MAX_BATCH_PIXELS = MAX_BATCH * FULL_BATCH_SIDE**2

# Contiguous PyTorch tensors, though no more is asked of them than an address, a shape and slices.
DeviceArrays = Mapping[str, Any]


class GpuBackend(Backend):
    lanes = 2
    batch = MAX_BATCH
    device = f"cuda:{DEVICE}"
    stream: int | None = None  # that `enqueue` works on; with none, it returns when it is done
    precisions: tuple[str, ...] = "fp16", "fp32", *FORMATS

    def __init__(self, bundle: Bundle, precision: str) -> None:
        if precision not in ("auto", *self.precisions):
            raise BackendError(f"it has {', '.join(self.precisions)}, and not {precision}")
        if precision in FORMATS:
            check_support(bundle.ranges, precision, find_gpu().capability)
        self.precision = "fp16" if precision == "auto" else precision
        self.signatures = {task: Signature(bundle, task) for task in bundle.manifest.tasks}

    @property
    def can_warp(self) -> bool:
        return True  # only the feature maps are in half precision

    @abstractmethod
    def enqueue(self, task: Task, inputs: DeviceArrays, outputs: DeviceArrays) -> None:
        """`run`, from and to the GPU's memory. The caller orders it against its own stream."""


def device_layout(image: Any) -> Layout:
    return Layout(tuple(image.shape), np.dtype("uint8" if image.element_size() == 1 else "float32"))


def power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def size_class(side: int) -> int:
    """Sides of one class share a TensorRT engine."""
    return power_of_two_from(max(side, FULL_BATCH_SIDE))


def largest_batch(height: int, width: int) -> int:
    return max(1, MAX_BATCH_PIXELS // (size_class(height) * size_class(width)))


def pieces(arrays: DeviceArrays, image: Any) -> Iterator[dict[str, Any]]:
    """`arrays` in batches that are small enough to run at the size of `image`."""
    step = largest_batch(*image.shape[1:3])
    if 0 < len(image) <= step:  # slicing a tensor is slow
        yield dict(arrays)
        return
    for start in range(0, len(image), step):
        yield {name: array[start : start + step] for name, array in arrays.items()}
