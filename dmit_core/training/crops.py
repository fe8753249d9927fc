"""Augmented crops of aligned faces."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dmit_core.training.celeba import CROP_SIDE


class Pose(NamedTuple):
    """Where a crop lies relative to the aligned one."""

    x: float = 0.0  # of its centre, in aligned sides
    y: float = 0.0
    log_scale: float = 0.0
    angle: float = 0.0  # radians


def random_pose(rng: np.random.Generator, spread: float) -> Pose:
    return Pose(*rng.normal(0, spread, 4) * (1, 1, 2, 2))


def crop(picture: NDArray[np.uint8], pose: Pose, size: int) -> NDArray[np.uint8]:
    step = CROP_SIDE / size * np.exp(pose.log_scale)
    cos, sin = step * np.cos(pose.angle), step * np.sin(pose.angle)
    linear = np.array([[cos, -sin], [sin, cos]])
    centre = (np.array(picture.shape[1::-1]) - 1) / 2 + CROP_SIDE * np.array([pose.x, pose.y])
    matrix = np.column_stack([linear, centre - linear.sum(axis=1) * (size - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(picture, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    )


def vary(picture: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Mirror, soften and relight at random, as other cameras would."""
    if rng.random() < 0.5:
        picture = np.asarray(cv2.flip(picture, 1))
    if rng.random() < 0.25:
        picture = np.asarray(cv2.GaussianBlur(picture, (5, 5), rng.uniform(0.4, 1.3)))
    if rng.random() < 0.5:
        gamma = np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.04, 3))
        white = 255 * min(1, np.exp(rng.normal(-0.15, 0.3)))
        curve = white * np.linspace(0, 1, 256)[:, None, None] ** gamma
        picture = np.asarray(cv2.LUT(picture, curve.astype(np.uint8)))
    return picture


def to_tensor(pictures: Sequence[NDArray[np.uint8]]) -> Tensor:
    """NCHW in −1..1, laid out channels last."""
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1
