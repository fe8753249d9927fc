"""Applies the generator's layers (colour, and for an editing model mask and flow) to a picture."""

import cv2
import numpy as np

from engine.arrays import Array, Arrays, Picture, level, store


def warp(picture: Array, flow: Array, left: int = 0, top: int = 0) -> Array:
    """As float32, the part of `picture` that `flow` covers from (left, top), moved by it."""
    height, width = flow.shape[:2]
    x = flow[..., 0] + np.arange(left, left + width, dtype=np.float32)
    y = flow[..., 1] + np.arange(top, top + height, dtype=np.float32)[:, None]
    moved = cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return moved.astype(np.float32)


def apply_layers(picture: Picture, layers: Arrays, strength: float) -> None:
    """Edit `picture` in place with layers of its own size."""
    base = warp(picture, strength * layers["flow"]) if "flow" in layers else picture
    mask = strength * layers.get("mask", np.float32(1))
    store(base + mask * (layers["colour"] * level(picture) - base), picture)
