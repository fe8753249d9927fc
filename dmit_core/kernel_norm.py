"""The fused op on PyTorch tensors, through the Triton kernels. For inference only."""

from typing import Any

import torch
from torch import Tensor

from dmit_core import kernels
from dmit_core.norm import FusedNorm

# For the kernel that does both jobs in one pass, as tuned on an H100.
BLOCK, ROWS, WARPS = 32, 512, 16
LEAST_PROGRAMS = 120
MOST_PIXELS = 64 * 64  # what the programs read at one time must fit in the L2 cache


class KernelNorm(FusedNorm):
    """Gives a channels-last tensor, which is the inside of a larger one if `border` is set."""

    border = 0  # pixels of reflection to write around the result; see `with_border`

    def forward(
        self,
        x: Tensor,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        batch, channels, height, width = x.shape
        residual, residual_border = (None, 0) if residual is None else with_border(residual)
        if bias is not None:  # read in place, as a slice of the one matrix product
            bias = bias.expand(batch, channels, 1, 1)
            bias = bias if bias.stride(1) == 1 else bias.contiguous()
        variant = kernels.Variant(
            channels,
            self.slope,
            self.across_channels,
            bias_stride=0 if bias is None else bias.stride(0),
            border=self.border,
            residual_border=residual_border,
        )
        x, edge = _nhwc(x), self.border
        moments = x.new_empty(variant.moments_shape(batch, height, width), dtype=torch.float32)
        y = x.new_empty(batch, height + 2 * edge, width + 2 * edge, channels)
        scale = None if scale is None else scale.contiguous()
        residual = None if residual is None else _nhwc(residual)
        launch = self._launch_one if self._suits_one_pass(x) else self._launch_both
        launch(variant, x, moments, scale, bias, residual, height, width, y)
        whole = y.permute(0, 3, 1, 2)
        inside = whole[:, :, edge : edge + height, edge : edge + width]
        inside.bordered = whole, edge  # type: ignore[attr-defined]
        return inside

    def _suits_one_pass(self, x: Tensor) -> bool:
        batch, height, width, channels = x.shape
        fills_the_gpu = channels % BLOCK == 0 and batch * channels // BLOCK >= LEAST_PROGRAMS
        return fills_the_gpu and not self.across_channels and height * width <= MOST_PIXELS

    @staticmethod
    def _launch_one(variant: kernels.Variant, x: Tensor, *operands: Any) -> None:
        constants = variant.apply_constants | {"BLOCK": BLOCK, "ROWS": ROWS}
        grid = variant.channels // BLOCK, 1, len(x)
        kernels.measure_and_apply[grid](x, *operands, **constants, num_warps=WARPS)

    @staticmethod
    def _launch_both(variant: kernels.Variant, x: Tensor, moments: Tensor, *operands: Any) -> None:
        batch, height, width, _ = x.shape
        grid, warps = variant.grid(batch, height, width), {"num_warps": kernels.WARPS}
        kernels.measure[grid](x, height * width, moments, **variant.measure_constants, **warps)
        kernels.apply[grid](x, moments, *operands, **variant.apply_constants, **warps)


def with_border(x: Tensor) -> tuple[Tensor, int]:
    """`x` with the reflection that a `KernelNorm` wrote around it, and how wide that is."""
    return getattr(x, "bordered", (x, 0))


def _nhwc(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()
