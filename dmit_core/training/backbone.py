"""The frozen ImageNet features that the feature critic looks through.

The three stages are spelled out, rather than taken from timm, so that training needs torch alone
and batch norm can be folded away.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from dmit_core.pretrained import IMAGENET_MEAN, IMAGENET_STD

WIDTHS = (64, 128, 256)


def _folded(weights: dict[str, Tensor], conv: str, norm: str, stride: int = 1) -> nn.Conv2d:
    kernel = weights[f"{conv}.weight"]
    outputs, inputs, size, _ = kernel.shape
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    mean, variance, scale, shift = (
        weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
    )
    layer.weight, layer.bias = fuse_conv_bn_weights(
        kernel, None, mean, variance, 1e-5, scale, shift
    )
    return layer


class _Block(nn.Module):
    def __init__(self, weights: dict[str, Tensor], name: str) -> None:
        super().__init__()
        halves = f"{name}.downsample.0.weight" in weights
        self.first = _folded(weights, f"{name}.conv1", f"{name}.bn1", 2 if halves else 1)
        self.second = _folded(weights, f"{name}.conv2", f"{name}.bn2")
        self.shortcut = (
            _folded(weights, f"{name}.downsample.0", f"{name}.downsample.1", 2)
            if halves
            else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class Backbone(nn.Module):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.mean = nn.Buffer(2 * torch.tensor(IMAGENET_MEAN)[:, None, None] - 1)
        self.std = nn.Buffer(2 * torch.tensor(IMAGENET_STD)[:, None, None])
        self.stem = _folded(weights, "conv1", "bn1", 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_Block(weights, f"layer{stage}.0"), _Block(weights, f"layer{stage}.1"))
            for stage in (1, 2, 3)
        )
        self.requires_grad_(False)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Features at a quarter, an eighth and a sixteenth of the picture's size."""
        x = F.relu(F.max_pool2d(self.stem((image - self.mean) / self.std), 3, 2, 1))
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features
