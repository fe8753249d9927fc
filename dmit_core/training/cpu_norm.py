"""The norm for eager training on a CPU, where PyTorch's group norm is slow on channels last."""

from typing import Any

import torch
from torch import Tensor

from dmit_core.norm import EPSILON, FusedNorm


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        centred = x - x.mean(axes, keepdim=True)
        variance = centred.float().square().mean(axes, keepdim=True)
        scale = (variance + EPSILON).rsqrt().to(x.dtype)
        y = centred * scale
        context.save_for_backward(y, scale)
        context.axes = axes
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        y, scale = context.saved_tensors
        along = (y * gradient).mean(context.axes, keepdim=True)
        centred = gradient - gradient.mean(context.axes, keepdim=True)
        return (y * -along).add_(centred).mul_(scale), None


class CpuNorm(FusedNorm):
    def normalise(self, x: Tensor) -> Tensor:
        return _Normalise.apply(x, (1, 2, 3) if self.across_channels else (2, 3))
