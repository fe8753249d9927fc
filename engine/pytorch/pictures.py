"""Takes views of pictures on the GPU and lays edits back, as the host does with a `Canvas`.

A picture is NHWC, uint8 or uint16. An image is NHWC as the graphs take it. Planes are float NCHW.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from engine.bundle.modules import Tensors
from engine.canvas import MAX_STEP, Size, covered
from engine.faces.paste import COVER_LEVELS, STILL_PIXELS, feather
from engine.pytorch.resample import affine, area, blur, warp, whole
from engine.support.arrays import Array


class Change(NamedTuple):
    tint: Tensor  # planes of levels, added after the move
    flow: Tensor | None

    def moved(self, planes: Tensor) -> Tensor:
        return planes if self.flow is None else warp(planes, self.flow, whole(planes))


def to_planes(pictures: Tensor) -> Tensor:
    return pictures.permute(0, 3, 1, 2).float()


def _level(pictures: Tensor) -> int:
    return 257 if pictures.dtype == torch.uint16 else 1


def _as_image(planes: Tensor, source: Tensor) -> Tensor:
    image = planes.permute(0, 2, 3, 1)
    return image.round().to(torch.uint8) if source.dtype == torch.uint8 else image / _level(source)


def resized(pictures: Tensor, size: Size) -> Tensor:
    if pictures.shape[1:3] == size[::-1] and pictures.dtype != torch.uint16:
        return pictures
    return _as_image(area(to_planes(pictures), size), pictures)


def crop(picture: Tensor, matrix: Array, size: int) -> Tensor:
    """The square image that `matrix` maps onto a batch of one picture."""
    rows, columns = covered(matrix, (-2, -2, size + 4, size + 4), picture.shape[1:])
    # A crop that lies outside the picture sees its edge.
    top, left = min(rows.start, picture.shape[1] - 1), min(columns.start, picture.shape[2] - 1)
    planes = to_planes(picture[:, top : max(rows.stop, 1), left : max(columns.stop, 1)])
    factor = math.ceil(math.hypot(*matrix[0, :2]) / MAX_STEP)
    if not 1 < factor <= min(planes.shape[2:]):
        factor = 1
    matrix = (
        matrix[:2] - np.array([[0, 0, left], [0, 0, top]]) - [0, 0, (factor - 1) / 2]
    ) / factor
    planes = F.avg_pool2d(planes, factor, ceil_mode=True) if factor > 1 else planes
    square = slice(0, size), slice(0, size)
    return _as_image(affine(planes, matrix, square, "bilinear", "border"), picture)


def measure(images: Tensor, layers: Tensors, weight: Tensor | float, still: float = 0.0) -> Change:
    """What the layers do to the images. Every move is shortened by `still` pixels."""
    flow = None
    if "flow" in layers:
        flow = F.softshrink(weight * to_planes(layers["flow"]), still)
    colour = to_planes(layers["colour"] if "colour" in layers else layers["frame"])
    mask = to_planes(layers["mask"]) if "mask" in layers else 1
    return Change(weight * mask * (colour - Change(colour, flow).moved(to_planes(images))), flow)


@cache
def _feather(size: int, device: torch.device) -> Tensor:
    return torch.tensor(feather(size)[..., 0], device=device)


def face_change(crops: Tensor, layers: Tensors, strength: float) -> Change:
    return measure(crops, layers, strength * _feather(crops.shape[1], crops.device), STILL_PIXELS)


def face_overlays(crops: Tensor, change: Change) -> Tensor:
    """Paint, cover and any flow, as the planes of one tensor."""
    thickness = change.tint.abs().mean(1, keepdim=True) / COVER_LEVELS
    cover = blur(thickness, (0.25, 0.5, 0.25)).clamp(max=1)
    return _overlays(change.tint + cover * change.moved(to_planes(crops)), cover, change.flow)


def frame_overlays(images: Tensor, change: Change, keeps_detail: bool) -> Tensor:
    nothing = torch.zeros_like(change.tint[:, :1])
    if keeps_detail:
        return _overlays(change.tint, nothing, change.flow)
    return _overlays(change.moved(to_planes(images)) + change.tint, nothing + 1, None)


def _overlays(*layers: Tensor | None) -> Tensor:
    return torch.cat([layer for layer in layers if layer is not None], dim=1)


def lay(pictures: Tensor, overlays: Tensor, matrix: Array, *, everywhere: bool = False) -> None:
    """Edit, in place, what `matrix` maps the overlays onto."""
    height, width = overlays.shape[2:]
    window = covered(matrix, (-2, -2, width + 3, height + 3), pictures.shape[1:])
    if not pictures[:, *window].numel():
        return
    painting, flow = overlays[:, :4], overlays[:, 4:]
    if not (everywhere and (height, width) == pictures.shape[1:3]):
        inverse, border = np.linalg.inv(matrix), "border" if everywhere else "zeros"
        painting = affine(_softened(painting, matrix), inverse, window, "bicubic", border)
        flow = affine(flow, inverse, window, "bilinear", border) if flow.numel() else flow
    paint, cover = painting[:, :3], painting[:, 3:]
    if flow.numel():
        offsets = [a * flow[:, 0] + b * flow[:, 1] for a, b in matrix[:2, :2].tolist()]
        moved = warp(to_planes(pictures), torch.stack(offsets, dim=1), window)
    else:
        moved = to_planes(pictures[:, *window])
    level = _level(pictures)
    edited = (moved * (1 - cover) + paint * level).round().clamp(0, 255 * level)
    pictures[:, *window].copy_(edited.permute(0, 2, 3, 1))


def _softened(paint: Tensor, matrix: Array) -> Tensor:
    """Fine paint on a small face would alias."""
    if (step := math.hypot(*matrix[0, :2])) >= 0.95:
        return paint
    deviation = 0.35 / step
    weights = cv2.getGaussianKernel(round(8 * deviation + 1) | 1, deviation)
    return blur(paint, weights.ravel().tolist())
