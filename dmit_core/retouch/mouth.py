"""A traced mouth, as a frame of reference and the curves of its lips."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dmit_core.retouch.lips import STRIDE, Heatmaps, centres, expected_points, expected_rows

UNIT = 23.0  # half the width of a mouth at rest, in the pixels of the lower face's view
KNOTS, POWERS = 15, 5
LIP_ROWS = slice(24, 56)  # of the heatmaps; the tracer has not learnt to tell lips from eyelids
NOSE_ROWS = slice(12, 48)
CREASE = 1.06  # the corners of a mouth reach a little past those of its lips


def _basis(u: Tensor) -> list[Tensor]:
    return [(1 - u * u) * u**power for power in range(POWERS)]


PLACES = torch.linspace(-0.9, 0.9, KNOTS)
FITTING = torch.linalg.pinv(torch.stack(_basis(PLACES), dim=1)).T.contiguous()


class Mouth(NamedTuple):
    """Its frame has `u` from −1 to 1 between the corners, and `v` below their line, in `UNIT`s."""

    centre: Tensor  # (N, 2, 1, 1): x and y, in pixels
    axis: Tensor  # (N, 2, 1, 1): from there to the right corner
    edges: Tensor  # (N, EDGES, POWERS): each edge's `v`, as a polynomial that is 0 in the corners

    @property
    def half_width(self) -> Tensor:
        return (self.axis.square().sum(1, keepdim=True) + 1).sqrt()

    def frame(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The `u` and `v` of pixels."""
        cos, sin = (self.axis / self.half_width).split(1, dim=1)
        x, y = x - self.centre[:, :1], y - self.centre[:, 1:]
        across, down = 1 / self.half_width, 1 / UNIT
        return x * (cos * across) + y * (sin * across), y * (cos * down) - x * (sin * down)

    def offset(self, u: Tensor, v: Tensor) -> Tensor:
        """A step in the frame, as (x, y) in pixels."""
        normal = torch.cat([-self.axis[:, 1:], self.axis[:, :1]], dim=1) * (UNIT / self.half_width)
        return u * self.axis + v * normal


def curve(coefficients: Tensor, u: Tensor) -> Tensor:
    """One edge of each mouth, (N, POWERS), at (N, 1, H, W) places. It is 0 beyond the corners."""
    u = u.clamp(-1, 1)
    total, *lower = reversed(coefficients[..., None, None].split(1, dim=1))
    for coefficient in lower:
        total = total * u + coefficient
    return total * (1 - u * u)


def fit_mouth(
    corners: Tensor, rows: Tensor, columns: Tensor, places: Tensor, fitting: Tensor
) -> Mouth:
    """`corners` is (N, 2, 2). `rows` is (N, EDGES, W): each edge's y at evenly spaced columns."""
    left, right = corners[..., None, None].unbind(1)
    mouth = Mouth((left + right) / 2, (right - left) / 2, rows)
    x = mouth.centre[:, :1] + mouth.axis[:, :1] * places
    nearness = F.relu(1 - (x[:, 0] - columns[:, None]).abs() / (columns[1] - columns[0]))
    _, v = mouth.frame(x, (rows @ nearness)[:, :, None])
    return mouth._replace(edges=v[:, :, 0] @ fitting)


def read_mouth(maps: Heatmaps, places: Tensor, fitting: Tensor) -> Mouth:
    above = STRIDE * LIP_ROWS.start
    x, y = expected_points(maps.points[:, :2, LIP_ROWS]).unbind(2)
    rows = expected_rows(maps.edges[:, :, LIP_ROWS]) + above
    columns = centres(rows.shape[2], rows)
    mouth = fit_mouth(torch.stack([x, y + above], dim=2), rows, columns, places, fitting)
    return mouth._replace(axis=CREASE * mouth.axis)


def read_nose(maps: Heatmaps, mouth: Mouth) -> tuple[Tensor, Tensor]:
    """The `u` and `v` of its base."""
    x, y = expected_points(maps.points[:, 2:, NOSE_ROWS])[..., None].split(1, dim=2)
    return mouth.frame(x, y + STRIDE * NOSE_ROWS.start)
