"""Where and how a run computes. None of it belongs to a recipe."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from dmit_core.checkpoint import Tensors
from dmit_core.norm import replace_norms
from dmit_core.training.cpu_norm import CpuNorm
from dmit_core.training.crops import from_bytes
from dmit_core.training.replay import Replay

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MAX_WORKERS = 12


@dataclass(frozen=True)
class Machine:
    device: torch.device
    precision: str = "fp32"
    compiled: bool = False
    workers: int = 0  # processes that draw batches ahead

    def autocast(self) -> torch.autocast:
        mixed = self.precision != "fp32"
        return torch.autocast(
            self.device.type, PRECISIONS[self.precision] if mixed else None, mixed
        )

    def place(self, network: nn.Module) -> None:
        if self.device.type == "cpu" and not self.compiled:
            replace_norms(network, CpuNorm)
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def receive(self, batch: Any) -> Any:
        """Pictures may come as bytes."""
        moved = (tensor.to(self.device, non_blocking=True) for tensor in batch)
        return type(batch)(*(from_bytes(t) if t.dtype == torch.uint8 else t for t in moved))

    def repeated(self, work: Callable[[Any], Tensors]) -> Callable[[Any], Tensors]:
        return Replay(work) if self.device.type == "cuda" else work


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise ValueError(f"unknown device {name!r}: use cpu, cuda or cuda:N") from error
    if device.type == "cpu":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if device.type != "cuda" or index >= torch.cuda.device_count():
        raise ValueError(f"there is no device {device.type}:{index} that training can use")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def choose_machine(
    device_name: str, precision: str, *, compiled: bool = False, workers: int | None = None
) -> Machine:
    device = choose_device(device_name)
    on_gpu = device.type == "cuda"
    if precision == "auto" and on_gpu:
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif precision == "auto":  # without the instructions, BF16 is slower than FP32
        precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    if workers is None:  # on a CPU, the networks keep every core busy
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(MAX_WORKERS, max(1, cores - 1)) if on_gpu else 0
    return Machine(device, precision, compiled, workers)
