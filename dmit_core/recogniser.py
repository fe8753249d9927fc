"""A small network that tells people apart: it gives a face an identity embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.faces import View
from dmit_core.retouch.parser import BasicBlock

FACE = View(0.23, 0.32, 148, 80, 80)  # from the forehead to the chin, with little hair or backdrop
EMBEDDING_DIM = 128


class Recogniser(nn.Module):
    """The first blocks of ResNet-18, and then a weighted sum over the places of an aligned face."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(BasicBlock(64, 64, 1))
        self.layer2 = nn.Sequential(BasicBlock(64, 128, 2), BasicBlock(128, 128, 1))
        self.layer3 = nn.Sequential(BasicBlock(128, 256, 2))
        self.mix = nn.Sequential(nn.Conv2d(256, 256, 1, bias=False), nn.BatchNorm2d(256), nn.ReLU())
        cells = FACE.width // 16
        self.places = nn.Parameter(1 / cells**2 + 0.01 * torch.randn(256, cells, cells))
        self.head = nn.Sequential(
            nn.BatchNorm1d(256),
            nn.Dropout(0.1),
            nn.Linear(256, EMBEDDING_DIM, bias=False),
            nn.BatchNorm1d(EMBEDDING_DIM, affine=False),
        )

    def forward(self, face: Tensor) -> Tensor:
        """Unit vectors, from faces in −1..1. A face's brightness and contrast do not count."""
        face = face - face.mean((1, 2, 3), keepdim=True)
        face = face / (face.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.04)
        x = F.relu(F.max_pool2d(self.bn1(self.conv1(face)), 3, 2, 1))
        x = self.mix(self.layer3(self.layer2(self.layer1(x))))
        return F.normalize(self.head((x * self.places.to(x.dtype)).sum((2, 3))).float())
