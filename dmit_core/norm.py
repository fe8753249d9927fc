"""The fused op: normalise, scale, add a bias, activate, add the residual."""

import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.constants import EPSILON as EPSILON

# Each activation is a leaky ReLU, named by its slope below zero.
RELU, LEAKY, LINEAR = 0.0, 0.2, 1.0


class FusedNorm(nn.Module):
    """Instance norm, CBIN (with `bias`) or layer norm (`across_channels`).

    It holds no weights, so an exporter or a backend can swap in its own version.
    """

    def __init__(self, slope: float, *, across_channels: bool = False) -> None:
        super().__init__()
        self.slope = slope
        self.across_channels = across_channels

    def normalise(self, x: Tensor) -> Tensor:
        return F.group_norm(x, 1 if self.across_channels else x.shape[1], eps=EPSILON)

    def forward(
        self,
        x: Tensor,  # (N, C, H, W)
        scale: Tensor | None = None,  # (C, 1, 1)
        bias: Tensor | None = None,  # (C, 1, 1) or (N, C, 1, 1)
        residual: Tensor | None = None,  # (N, C, H, W)
    ) -> Tensor:
        x = self.normalise(x)
        if scale is not None:
            x = x * scale
        if bias is not None:
            x = x + bias
        if self.slope != LINEAR:
            x = F.leaky_relu(x, self.slope)
        return x if residual is None else x + residual


def replace_norms(network: nn.Module, version: type[FusedNorm]) -> None:
    for name, norm in list(network.named_modules()):
        if isinstance(norm, FusedNorm):
            network.set_submodule(name, version(norm.slope, across_channels=norm.across_channels))
