"""Draws hands and objects over faces. Few portraits have any, and the masks do not name them."""

import cv2
import numpy as np

from dmit_core.data.dataset import Picture
from dmit_core.faces import parts
from dmit_core.training.retouch.views import Portrait

HAND_SHARE, GRILLE_SHARE = 0.55, 0.55


def occlude(
    view: Portrait, centre: complex, scale: float, other: Picture, rng: np.random.Generator
) -> Portrait:
    """`scale` is the pixels to a side of the face's crop. `other` lends its textures."""
    height, width, _ = view.picture.shape
    size = width, height
    known = cv2.resize(view.parts, size, interpolation=cv2.INTER_NEAREST)
    skin = view.picture[np.isin(known, parts("skin"))]
    if len(skin) and rng.random() < HAND_SHARE:
        cover, shade = _hand(size, centre, scale, rng)
        side = len(other)
        brow = other[int(0.3 * side) : int(0.38 * side), int(0.38 * side) : int(0.62 * side)]
        texture = cv2.resize(brow, size).astype(np.float32) + 20
        colour = skin.mean(0) * np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.03, 3))
        paint = texture / texture.mean((0, 1)) * colour * shade[..., None]
    else:
        cover = np.zeros((height, width), np.float32)
        box = (
            (centre.real, centre.imag),
            tuple(scale * rng.uniform(0.08, 0.4, 2)),
            rng.uniform(0, 180),
        )
        if rng.random() < 0.5:
            cv2.ellipse(cover, box, (1,), -1)
        else:
            cv2.fillConvexPoly(cover, cv2.boxPoints(box).astype(np.int32), (1,))
        side = int(len(other) * rng.uniform(0.08, 0.2))
        corner = other[-side:, :side] if rng.random() < 0.5 else other[:side, :side]
        paint = cv2.resize(corner, size) * rng.uniform(0.2, 1.1)
        if rng.random() < GRILLE_SHARE:
            rounded = cv2.GaussianBlur(cover, (0, 0), 0.03 * scale)[..., None]
            paint = rounded * _grille(size, scale, rng)
    shadow = 1 - rng.uniform(0, 0.5) * cv2.GaussianBlur(cover, (0, 0), 0.015 * scale)[..., None]
    soft = cv2.GaussianBlur(cover, (0, 0), rng.uniform(0.4, 1))[..., None]
    picture = (1 - soft) * shadow * view.picture + soft * paint
    hidden = cv2.resize(cover, view.parts.shape[::-1]) > 0.5
    return Portrait(picture.clip(0, 255).astype(np.uint8), np.where(hidden, 0, view.parts))


def _grille(size: tuple[int, int], scale: float, rng: np.random.Generator) -> np.ndarray:
    """A microphone's bars or mesh. Red or bright bars are easily taken for lips and teeth."""
    x, y = np.meshgrid(*(np.arange(side) / (scale * rng.uniform(0.015, 0.07)) for side in size))
    points = 2 * np.pi * (x + 1j * y) * np.exp(1j * rng.normal(0, 0.4))
    bars = np.sin(points.imag) + rng.choice([0, 1]) * np.sin(points.real)
    hue = np.exp(-rng.exponential((0.15, 0.5, 0.5)) * rng.choice([0, 1]))
    light = rng.uniform(30, 240) * hue
    return light * (0.1 + 0.9 * (2 * bars + 0.5).clip(0, 1))[..., None]


def _hand(
    size: tuple[int, int], centre: complex, scale: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Where it lies, and its shading: rounded fingers, side by side, that lead to a palm."""
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size))
    turn = np.exp(1j * rng.normal(-np.pi / 2, 1.1))
    points = ((x + 1j * y - centre) / (scale * turn)).astype(np.complex64)
    radius, count = rng.uniform(0.024, 0.038), int(rng.choice([1, 2, 3, 4, 4, 4]))
    bones = [
        (complex(-0.3, across * 0.95), complex(rng.uniform(0.06, 0.17), across * spread), radius)
        for spread in [rng.uniform(0.9, 1.3)]
        for across in 2 * radius * (np.arange(count) - (count - 1) / 2)
    ]
    palm = -rng.uniform(0.12, 0.35) - 4 * radius
    depth = np.zeros(x.shape, np.float32)
    for start, end, thickness in [*bones, (palm + 0j, -1 + 0j, 4 * radius)]:
        along = ((points - start) / (end - start)).real.clip(0, 1)
        depth = np.maximum(depth, 1 - abs(points - start - along * (end - start)) / thickness)
    rounding = rng.uniform(0.15, 0.55)
    return (depth > 0).astype(np.float32), 1 + rounding * (np.sqrt(depth * (2 - depth)) - 0.8)
