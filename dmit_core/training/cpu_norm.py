"""The norm for eager training on a CPU, where PyTorch's group norm is slow on channels last."""

from typing import Any

import torch
from torch import Tensor

from dmit_core.norm import EPSILON, FusedNorm


def _mean(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """`Tensor.mean` would copy a half type to FP32 first. `sum` adds in FP32 as it reads."""
    total = x.sum(axes, keepdim=True)
    return total / (x.numel() // total.numel())


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        centred = x - _mean(x, axes)
        scale = (_mean(centred.square(), axes).float() + EPSILON).rsqrt().to(x.dtype)
        y = centred.mul_(scale)
        context.save_for_backward(y, scale)
        context.axes = axes
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        y, scale = context.saved_tensors
        along = _mean(y * gradient, context.axes)
        centred = gradient - _mean(gradient, context.axes)
        return (y * -along).add_(centred).mul_(scale), None


class CpuNorm(FusedNorm):
    def normalise(self, x: Tensor) -> Tensor:
        return _Normalise.apply(x, (1, 2, 3) if self.across_channels else (2, 3))

    def forward(
        self,
        x: Tensor,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        """An FP32 scale would turn the largest feature maps into FP32."""
        if x.dtype == torch.float16:  # whose range is too small for the sums
            x = x.float()
        scale, bias = (None if t is None else t.to(x.dtype) for t in (scale, bias))
        return super().forward(x, scale, bias, residual)
