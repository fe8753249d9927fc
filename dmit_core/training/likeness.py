"""Terms that keep a translation like its source in one respect. Each takes the two pictures."""

import torch.nn.functional as F
from torch import Tensor

PLAIN_SLOPE = 0.05
SHIELDED = 0.2  # the plainness of soft clouds


def _detail(source: Tensor, fake: Tensor) -> Tensor:
    change = fake - source
    return change.diff(dim=2).abs().mean() + change.diff(dim=3).abs().mean()


def _slopes(picture: Tensor) -> Tensor:
    across, down = picture[:, :, 1:].diff(dim=3), picture[..., 1:].diff(dim=2)
    return (across.abs() + down.abs()).mean(1, keepdim=True)


def _plainness(source: Tensor) -> Tensor:
    """At half size: near 1 in a clear sky, and near 0 in foliage."""
    slopes = _slopes(F.avg_pool2d(source, 2))
    return (-F.avg_pool2d(slopes, 5, 1, 2, False, False) / PLAIN_SLOPE).exp()


def _smoothness(source: Tensor, fake: Tensor) -> Tensor:
    return (_plainness(source) * _slopes(F.avg_pool2d(fake - source, 2))).mean()


def shielded(source: Tensor, fake: Tensor) -> Tensor:
    """`fake`, with no gradient where the source is plain: a critic would have trees grow there."""
    shield = F.interpolate((_plainness(source) / SHIELDED).clamp(max=1), fake.shape[2:])
    return fake.lerp(fake.detach(), shield)


LIKENESS = {"detail": _detail, "smoothness": _smoothness}
