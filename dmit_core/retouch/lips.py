"""Traces a face's lips, and sees what covers the face."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dmit_core.faces import View
from dmit_core.retouch.unet import UNet, layer

LOWER_FACE = View(0.1875, 0.4375, 256, 160, 160)
STRIDE = 2
EDGES = (
    4  # from the top: the upper lip's outer and inner edge, then the lower lip's inner and outer
)
POINTS = 3  # the left and right corner of the mouth, and the base of the nose


class Heatmaps(NamedTuple):
    """Logits, at half the picture's size."""

    edges: Tensor  # each column is a distribution over its rows
    points: Tensor  # each map is one distribution
    bare: Tensor  # that the pixel shows the face itself
    lips: Tensor  # that it shows the lips, or what is between them


def centres(cells: int, like: Tensor) -> Tensor:
    """Of a heatmap's cells, in the picture's pixels from its edge."""
    return STRIDE * (torch.arange(cells, device=like.device) + 0.5)


def expected_rows(logits: Tensor) -> Tensor:
    return (logits.softmax(2) * centres(logits.shape[2], logits)[:, None]).sum(2)


def expected_points(logits: Tensor) -> Tensor:
    """(N, maps, 2): x and y."""
    chances = logits.flatten(2).softmax(2).view(logits.shape)
    x = (chances.sum(2) * centres(logits.shape[3], logits)).sum(2)
    y = (chances.sum(3) * centres(logits.shape[2], logits)).sum(2)
    return torch.stack([x, y], dim=2)


class LipTracer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        encoders = [
            layer(3, 16, 2),
            nn.Sequential(layer(16, 32, 2), layer(32, 32)),
            nn.Sequential(layer(32, 48, 2), layer(48, 48)),
            nn.Sequential(layer(48, 64, 2), layer(64, 64), layer(64, 64)),
        ]
        self.trunk = UNet(encoders, (16, 32, 48, 64))
        self.head = nn.Sequential(layer(16, 16), nn.Conv2d(16, EDGES + POINTS + 2, 1))

    def forward(self, image: Tensor) -> Heatmaps:
        return Heatmaps(*self.head(self.trunk(image)).float().split([EDGES, POINTS, 1, 1], dim=1))
