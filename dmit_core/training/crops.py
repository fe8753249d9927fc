"""Augmented crops: of aligned faces by their pose, and of any picture by a window."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dmit_core.data.celeba import CROP_SIDE
from dmit_core.data.dataset import Picture
from dmit_core.data.layouts import DataSettings


class Pose(NamedTuple):
    """Where a crop lies relative to the aligned one."""

    x: float = 0.0  # of its centre, in aligned sides
    y: float = 0.0
    log_scale: float = 0.0
    angle: float = 0.0  # radians


def random_pose(rng: np.random.Generator, spread: float) -> Pose:
    return Pose(*rng.normal(0, spread, 4) * (1, 1, 2, 2))


def crop(picture: Picture, pose: Pose, size: int) -> Picture:
    step = CROP_SIDE / size * np.exp(pose.log_scale)
    cos, sin = step * np.cos(pose.angle), step * np.sin(pose.angle)
    linear = np.array([[cos, -sin], [sin, cos]])
    centre = (np.array(picture.shape[1::-1]) - 1) / 2 + CROP_SIDE * np.array([pose.x, pose.y])
    matrix = np.column_stack([linear, centre - linear.sum(axis=1) * (size - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(picture, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    )


def vary(picture: Picture, rng: np.random.Generator) -> Picture:
    """Mirror, soften and relight at random, as other cameras would."""
    if rng.random() < 0.5:
        picture = np.asarray(cv2.flip(picture, 1))
    if rng.random() < 0.25:
        picture = np.asarray(cv2.GaussianBlur(picture, (5, 5), rng.uniform(0.4, 1.3)))
    return relight(picture, rng) if rng.random() < 0.5 else picture


def relight(picture: Picture, rng: np.random.Generator, spread: float = 0.15) -> Picture:
    gamma = np.exp(rng.normal(0, spread) + rng.normal(0, 0.04, 3))
    white = 255 * min(1, np.exp(rng.normal(-0.15, 0.3)))
    curve = white * np.linspace(0, 1, 256)[:, None, None] ** gamma
    return np.asarray(cv2.LUT(picture, curve.astype(np.uint8)))


def add_grain(picture: Picture, rng: np.random.Generator, most: float = 4) -> Picture:
    grain = rng.uniform(1, most) * rng.standard_normal((*picture.shape[:2], 1), np.float32)
    return np.asarray((picture + grain).round().clip(0, 255), np.uint8)


class Window(NamedTuple):
    """A square of a picture. The default is the middle one."""

    zoom: float = 1.0  # its side, over the picture's shorter one
    x: float = 0.0  # from −1 to 1, across the room that it has
    y: float = 0.0
    mirrored: bool = False
    centred: bool = True  # its room is the middle square

    def cut(self, picture: Picture, size: int) -> Picture:
        height, width, _ = picture.shape
        side = max(1, round(self.zoom * min(height, width)))
        room = np.array([min(height, width)] * 2 if self.centred else [width, height]) - side
        corner = np.round((np.array([width, height]) - side + room * (self.x, self.y)) / 2)
        if (margin := max(0, side - min(height, width))) > 0:  # of the background's colour
            fill = np.median(picture[[0, -1]], axis=(0, 1)).tolist()
            edges = margin, margin, margin, margin
            picture = np.asarray(
                cv2.copyMakeBorder(picture, *edges, cv2.BORDER_CONSTANT, value=fill)
            )
        left, top = corner.astype(int) + margin
        square = picture[top : top + side, left : left + side]
        method = cv2.INTER_AREA if side > size else cv2.INTER_CUBIC
        sized = cv2.resize(square, (size, size), interpolation=method)
        return np.asarray(cv2.flip(sized, 1) if self.mirrored else sized)


def random_window(rng: np.random.Generator, settings: DataSettings) -> Window:
    zoom, (x, y) = rng.uniform(settings.zoom[0], settings.zoom[1]), rng.uniform(-1, 1, 2)
    return Window(zoom, x, y, rng.random() < 0.5, settings.centred)


def turn_hue(picture: Picture, turn: int, saturate: float = 1.0) -> Picture:
    """`turn` is in 256ths of the colour wheel."""
    hue, saturation, value = cv2.split(cv2.cvtColor(picture, cv2.COLOR_RGB2HSV_FULL))
    changed = [hue + np.uint8(turn % 256), cv2.convertScaleAbs(saturation, alpha=saturate), value]
    return np.asarray(cv2.cvtColor(cv2.merge(changed), cv2.COLOR_HSV2RGB_FULL))


def recolour(picture: Picture, rng: np.random.Generator) -> Picture:
    """The same things in other colours and another light. White and black stay as they are."""
    turned = turn_hue(picture, int(rng.normal(0, 20)), rng.uniform(0.2, 1.5))
    gamma = np.exp(rng.normal(0, 0.35) + rng.normal(0, 0.15, 3))
    curve = 255 * np.linspace(0, 1, 256)[:, None, None] ** gamma
    return np.asarray(cv2.LUT(turned, curve.round().astype(np.uint8)))


def add_haze(picture: Picture, rng: np.random.Generator) -> Picture:
    """Of any colour and brightness. It thickens toward the top, where the distance is."""
    height, width, _ = picture.shape

    def field(cells: int) -> NDArray[np.float32]:
        coarse = rng.standard_normal((cells, cells), np.float32)
        return np.atleast_3d(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))

    distance = rng.uniform(0.2, 0.9) - np.linspace(0, 1, height)[:, None, None] + 0.1 * field(3)
    thickness = rng.uniform(0.75, 1) / (1 + np.exp(-rng.uniform(5, 20) * distance))
    hsv = rng.integers([0, 0, 50], [256, 230, 256]).astype(np.uint8)[None, None]
    colour = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL) * np.exp(0.2 * field(3))
    cast = (colour / colour.max(2, keepdims=True)) ** rng.uniform(0, 0.5)
    hazy = (1 - thickness) * cast * picture + thickness * colour
    return np.asarray(hazy.round().clip(0, 255), np.uint8)


def to_tensor(pictures: Sequence[Picture]) -> Tensor:
    """NCHW in −1..1, laid out channels last."""
    return from_bytes(torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2))


def from_bytes(levels: Tensor) -> Tensor:
    return levels / 127.5 - 1


def to_bytes(images: Tensor) -> Tensor:
    return (images.float() * 127.5).add_(127.5).round_().clamp_(0, 255).byte()


def to_pictures(images: Tensor) -> list[Picture]:
    return list(to_bytes(images).permute(0, 2, 3, 1).contiguous().cpu().numpy())
