"""Face parsing: which part of a head each pixel shows."""

import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.faces import PARTS
from dmit_core.retouch.unet import layer


class BasicBlock(nn.Module):
    """Its weights have ResNet's names, so that it can start from ImageNet's."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample.extend([shortcut, nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(hidden)) + self.downsample(x))


class Parser(nn.Module):
    """The first block of three ResNet-18 stages, under a light decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        stages = [
            nn.Sequential(nn.MaxPool2d(3, 2, 1), BasicBlock(64, 64, 1)),
            nn.Sequential(BasicBlock(64, 128, 2)),
            nn.Sequential(BasicBlock(128, 256, 2), nn.Conv2d(256, 80, 1), layer(80, 80, 1, 2)),
        ]
        self.layer1, self.layer2, self.layer3 = stages
        self.context = nn.Sequential(layer(80, 80, 1, 3), layer(80, 48))
        self.skips = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in ((128, 48), (64, 32), (64, 16)))
        self.decoders = nn.ModuleList([layer(48, 32), layer(32, 16), layer(16, 16)])
        self.head = nn.Conv2d(16, len(PARTS), 1)

    def forward(self, image: Tensor) -> Tensor:
        """Logits at half the size. The sides are multiples of 16."""
        half = F.relu(self.bn1(self.conv1(2.2 * image + 0.2)))  # about ImageNet's own scaling
        quarter = self.layer1(half)
        eighth = self.layer2(quarter)
        x = self.context(self.layer3(eighth))
        for level, skip, decoder in zip(
            (eighth, quarter, half), self.skips, self.decoders, strict=True
        ):
            x = decoder(skip(level) + F.interpolate(x, scale_factor=2.0))
        return self.head(x)
