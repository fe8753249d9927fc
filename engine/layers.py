"""Turns the generator's layers (colour, and for an editing model mask and flow) into a change."""

from typing import NamedTuple

import numpy as np

from engine.canvas import Overlay, warp
from engine.support.arrays import Array, Arrays


class Change(NamedTuple):
    """An edit as a difference, so that it can be steadied, faded and laid on a larger picture."""

    tint: Array  # (height, width, 3) levels, added after the move
    flow: Array | None  # (height, width, 2)

    def moved(self, image: Array) -> Array:
        pixels = image.astype(np.float32)
        return pixels if self.flow is None else warp(pixels, self.flow)

    def scaled(self, share: float) -> "Change":
        return Change(share * self.tint, None if self.flow is None else share * self.flow)


def measure(image: Array, layers: Arrays, weight: Array | float, still: float = 0.0) -> Change:
    """What the layers do to `image`. Every move is shortened by `still` pixels."""
    flow = None
    if "flow" in layers:
        flow = weight * layers["flow"]
        flow -= flow.clip(-still, still)
    colour = layers["colour"] if "colour" in layers else layers["frame"]
    tint = colour - Change(colour, flow).moved(image)
    tint *= weight * layers.get("mask", np.float32(1))
    return Change(tint, flow)


def frame_overlay(image: Array, change: Change, keeps_detail: bool) -> Overlay:
    if keeps_detail:
        return Overlay(change.tint, None, change.flow)
    return Overlay(change.moved(image) + change.tint, np.ones(image.shape[:2], np.float32), None)
