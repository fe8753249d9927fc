"""The fused op on PyTorch tensors, through the Triton kernels. For inference only."""

import torch
from torch import Tensor, nn

from dmit_core import kernels
from dmit_core.norm import FusedNorm


class KernelNorm(FusedNorm):
    """Gives a channels-last tensor, which is the inside of a larger one if `border` is set."""

    border = 0  # pixels of reflection to write around the result; see `with_border`
    eight_bits: torch.dtype | None = None  # a type to write the result in too; see `in_eight_bits`
    writes_floats = True
    step: Tensor

    def quantize(self, dtype: torch.dtype, step: float, *, keeps_floats: bool) -> None:
        """Without `keeps_floats`, the result is good only for its shape and `in_eight_bits`."""
        self.eight_bits, self.writes_floats = dtype, keeps_floats
        self.step = nn.Buffer(torch.tensor([step]))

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
        moments = getattr(x, "moments", None)
        variant = kernels.Variant(
            channels,
            self.slope,
            self.across_channels,
            bias_stride=0 if bias is None else bias.stride(0),
            border=self.border,
            residual_border=residual_border,
            one_run=moments is not None,
        )
        x, grid, edge = _nhwc(x), variant.grid(batch, height, width), self.border
        y = x.new_empty(batch, height + 2 * edge, width + 2 * edge, channels)
        quantized = self.eight_bits and torch.empty_like(y, dtype=self.eight_bits)
        if moments is None:
            moments = x.new_empty(variant.moments_shape(batch, height, width), dtype=torch.float32)
            kernels.measure[grid](
                x, height * width, moments, **variant.measure_constants, num_warps=kernels.WARPS
            )
        kernels.apply[grid](
            x,
            moments,
            None if scale is None else scale.contiguous(),
            bias,
            None if residual is None else _nhwc(residual),
            self.step if self.eight_bits else None,
            height,
            width,
            y if self.writes_floats else None,
            quantized,
            **variant.apply_constants,
            num_warps=kernels.WARPS,
        )
        whole = y.permute(0, 3, 1, 2)
        inside = whole[:, :, edge : edge + height, edge : edge + width]
        inside.bordered, inside.quantized = (whole, edge), quantized  # type: ignore[attr-defined]
        return inside


def with_border(x: Tensor) -> tuple[Tensor, int]:
    """`x` with the reflection that a `KernelNorm` wrote around it, and how wide that is."""
    return getattr(x, "bordered", (x, 0))


def with_moments(x: Tensor, moments: Tensor) -> Tensor:
    """Spares the `KernelNorm` after it a pass over `x`."""
    x.moments = moments  # type: ignore[attr-defined]
    return x


def in_eight_bits(x: Tensor) -> Tensor:
    """What a `KernelNorm` wrote beside `x`: NHWC, with the same border."""
    return x.quantized  # type: ignore[attr-defined]


def _nhwc(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()
