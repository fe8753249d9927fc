"""The U-Net that the retouching networks are made of."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn


def layer(
    inputs: int, outputs: int, stride: int = 1, dilation: int = 1, *, norm: bool = True
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=not norm)
    if norm:
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
    return nn.Sequential(convolution, nn.LeakyReLU(0.1, inplace=True))


class UNet(nn.Module):
    """Each encoder halves the size. The result has the first one's size and width."""

    def __init__(
        self, encoders: Sequence[nn.Module], widths: Sequence[int], *, norm: bool = True
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.decoders = nn.ModuleList(layer(*p, norm=norm) for p in pairwise(reversed(widths)))

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for encoder in self.encoders:
            skipped.append(x := encoder(x))
        for decoder, skip in zip(self.decoders, reversed(skipped[:-1]), strict=True):
            x = skip + F.interpolate(decoder(x), scale_factor=2.0)
        return x
