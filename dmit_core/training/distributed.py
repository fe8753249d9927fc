"""Several processes under torchrun: each draws its own batches, and they share their gradients.

In a run of one process, all of this does nothing.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def processes() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def average(values: Tensor) -> Tensor:
    if processes() > 1:
        dist.all_reduce(values)
        values /= processes()
    return values


def average_gradients(network: nn.Module) -> None:
    """In one message: the networks are small beside the time that a step takes."""
    if processes() > 1:
        gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
        mean = average(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(
            gradients, mean.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(part.view(gradient.shape))


def share_buffers(network: nn.Module) -> None:
    """Statistics that a process gathered by itself give way to the first one's."""
    if processes() > 1:
        for buffer in network.buffers():
            shared = buffer.contiguous()
            dist.broadcast(shared, 0)
            buffer.copy_(shared)


def agree(values: Tensor) -> bool:
    """Whether every process has the same `values`."""
    if processes() == 1:
        return True
    gathered = [torch.empty_like(values) for _ in range(processes())]
    dist.all_gather(gathered, values)
    return all(torch.equal(other, values) for other in gathered)
