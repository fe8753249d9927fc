"""What every retouching network gives, and the sampling that they share."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LIGHT_TERMS = 5


class Retouch(NamedTuple):
    """An edit that can be put on a picture of any size. Pictures here are NCHW RGB in 0..1."""

    tint: Tensor  # (N, 3, H, W): added after the warp
    # (N, 1, H, W): the share of any finer detail that is lost; below 0, it is gained.
    cover: Tensor | None = None
    flow: Tensor | None = None  # (N, 2, H, W): where each pixel comes from, as an (x, y) offset
    guide: Tensor | None = None  # for the detail network
    correction: Tensor | None = None  # for training, which keeps it small


def ramp(values: Tensor, zero: float, one: float) -> Tensor:
    return ((values - zero) / (one - zero)).clamp(0, 1)


def positions(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The x of each column and the y of each row, in pixels from the edges."""
    y, x = (torch.arange(side, device=maps.device) + 0.5 for side in maps.shape[2:])
    return x, y[:, None]


def look_up(maps: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` and `y` are (N, 1, H, W), from −1 to 1 across the maps."""
    grid = torch.cat([x, y], dim=1).permute(0, 2, 3, 1)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)


def warp(maps: Tensor, flow: Tensor) -> Tensor:
    (x, y), (height, width) = positions(maps), maps.shape[2:]
    return look_up(maps, (x + flow[:, :1]) * (2 / width) - 1, (y + flow[:, 1:]) * (2 / height) - 1)


def enlarge(maps: Tensor, factor: int) -> Tensor:
    return F.interpolate(maps, scale_factor=float(factor), mode="bilinear")


def box_blur(maps: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(maps, side, 1, side // 2, count_include_pad=False)


def mean_under(maps: Tensor, weights: Tensor) -> Tensor:
    return (maps * weights).mean((2, 3), keepdim=True) / (weights.mean((2, 3), keepdim=True) + 1e-5)


def brightness(picture: Tensor) -> Tensor:
    return 0.3 * picture[:, :1] + 0.59 * picture[:, 1:2] + 0.11 * picture[:, 2:3]


def skin_light(picture: Tensor, bare: Tensor) -> Tensor:
    """(N, LIGHT_TERMS): what the colour of teeth or hair is estimated from."""
    mean, peak = mean_under(picture, bare), mean_under(brightness(picture) ** 6, bare) ** (1 / 6)
    return torch.cat([(torch.cat([mean, peak], dim=1) + 0.02).log(), 0 * peak + 1], 1).flatten(1)
