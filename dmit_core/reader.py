"""A small network that reads a face crop: its attributes, its pose, and whether it is a face."""

from itertools import pairwise

from torch import Tensor, nn

POSE_UNIT = 0.1  # so that the pose head works with numbers near 1


class FaceReader(nn.Module):
    def __init__(self, domain_dim: int, size: int, width: int, shrink: int) -> None:
        super().__init__()
        widths = [3, width, 2 * width, 2 * width, 3 * width, 3 * width, 4 * width]
        layers: list[nn.Module] = [nn.AvgPool2d(shrink)]
        for (inputs, outputs), stride in zip(pairwise(widths), (2, 2, 1, 2, 1, 2), strict=True):
            convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        cells = (size // shrink // 16) ** 2
        self.trunk = nn.Sequential(
            *layers, nn.Flatten(), nn.Linear(cells * widths[-1], 128), nn.ReLU()
        )
        self.attributes = nn.Linear(128, domain_dim)
        self.pose = nn.Linear(128, 5)
        self.face = nn.Linear(128, 1)

    def forward(self, crop: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Attribute logits, the crop's `Pose` and the head's turn, and the logit of a face."""
        features = self.trunk(crop)
        return self.attributes(features), POSE_UNIT * self.pose(features), self.face(features)
