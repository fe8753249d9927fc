"""Terms that keep a translation like its source in one respect. Each takes the two pictures."""

import torch.nn.functional as F
from torch import Tensor

PLAIN_SLOPE = 0.05


def _detail(source: Tensor, fake: Tensor) -> Tensor:
    change = fake - source
    return change.diff(dim=2).abs().mean() + change.diff(dim=3).abs().mean()


def _slopes(picture: Tensor) -> Tensor:
    across, down = picture[:, :, 1:].diff(dim=3), picture[..., 1:].diff(dim=2)
    return (across.abs() + down.abs()).mean(1, keepdim=True)


def _smoothness(source: Tensor, fake: Tensor) -> Tensor:
    before, change = F.avg_pool2d(source, 2), F.avg_pool2d(fake - source, 2)
    plain = (-F.avg_pool2d(_slopes(before), 5, 1, 2, False, False) / PLAIN_SLOPE).exp()
    return (plain * _slopes(change)).mean()


LIKENESS = {"detail": _detail, "smoothness": _smoothness}
