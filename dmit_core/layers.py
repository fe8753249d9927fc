"""The blocks that the encoders, the generator and the discriminators share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.config import NetworkConfig
from dmit_core.norm import LEAKY, LINEAR, RELU, FusedNorm


def conv(
    config: NetworkConfig, inputs: int, outputs: int, kernel: int, *, bias: bool = False
) -> nn.Conv2d:
    """An odd kernel keeps the size; an even one halves it."""
    stride, padding = 2 - kernel % 2, (kernel - 1) // 2
    mode = config.padding if padding else "zeros"
    return nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=bias, padding_mode=mode)


class ConvNorm(nn.Module):
    def __init__(
        self, config: NetworkConfig, inputs: int, outputs: int, kernel: int, slope: float
    ) -> None:
        super().__init__()
        self.conv = conv(config, inputs, outputs, kernel)
        self.norm = FusedNorm(slope)

    def forward(
        self, x: Tensor, bias: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        return self.norm(self.conv(x), bias=bias, residual=residual)


class ResidualBlock(nn.Module):
    def __init__(self, config: NetworkConfig, slope: float, dropout: float = 0.0) -> None:
        super().__init__()
        width = config.widths[-1]
        self.first = ConvNorm(config, width, width, 3, slope)
        self.second = ConvNorm(config, width, width, 3, LINEAR)
        self.dropout = dropout

    def forward(
        self, x: Tensor, first_bias: Tensor | None = None, second_bias: Tensor | None = None
    ) -> Tensor:
        hidden = self.first(x, first_bias)
        if self.training and self.dropout:
            return x + F.dropout(self.second(hidden, second_bias), self.dropout)
        return self.second(hidden, second_bias, residual=x)


class DownBlock(nn.Module):
    def __init__(self, config: NetworkConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm = FusedNorm(LEAKY)
        self.first = ConvNorm(config, inputs, inputs, 3, LEAKY)
        self.second = conv(config, inputs, outputs, 3)
        self.shortcut = conv(config, inputs, outputs, 1, bias=True)

    def forward(
        self, x: Tensor, first_bias: Tensor | None = None, second_bias: Tensor | None = None
    ) -> Tensor:
        hidden = self.second(self.first(self.norm(x, bias=first_bias), second_bias))
        return F.avg_pool2d(hidden, 2) + self.shortcut(F.avg_pool2d(x, 2))


class UpBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
        self.norm = FusedNorm(RELU, across_channels=True)
        self.scale = nn.Parameter(torch.ones(outputs, 1, 1))
        self.shift = nn.Parameter(torch.zeros(outputs, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x), self.scale, self.shift)


class CentralBiases(nn.Module):
    """The CBIN biases of a run of blocks, two a block, from one matrix product."""

    def __init__(self, code_dim: int, block_widths: list[int]) -> None:
        super().__init__()
        self.widths = [width for width in block_widths for _ in range(2)]
        self.weight = nn.Parameter(0.3 * torch.randn(sum(self.widths), code_dim))
        self.bias = nn.Parameter(torch.zeros(sum(self.widths)))

    def forward(self, code: Tensor) -> list[tuple[Tensor, Tensor]]:
        stacked = torch.tanh(F.linear(code, self.weight, self.bias))
        biases = stacked[:, :, None, None].split(self.widths, dim=1)
        return list(zip(biases[::2], biases[1::2], strict=True))
