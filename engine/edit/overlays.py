"""Turns the generator's layers (colour, and for an editing model mask and flow) into overlays."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from engine.faces.tone import Tone
from engine.pixels.protocol import Overlay, Pixels, Tensor
from engine.support.arrays import Array

FEATHER = 0.08  # of a face crop's side
STILL_PIXELS = 0.1  # on a face, a smaller flow would only soften the picture
# Specks that change their surroundings by less are dropped, and from twice this are kept whole.
# They are invisible, and would double the area that has to be composited.
STRAY_LEVELS = 0.6
# Paint that changes this much hides none of the detail beneath it, and all of it.
THIN_LEVELS, THICK_LEVELS = 1.0, 40.0


class Change(NamedTuple):
    """An edit as a difference, so that it can be smoothed, faded and put on a larger picture."""

    tint: Tensor  # levels, added after the warp
    flow: Tensor | None
    warped: Tensor  # the input, after the warp


def measure(
    pixels: Pixels,
    maps: Tensor,
    layers: dict[str, Tensor],
    strengths: Tensor,
    smooth: Callable[[str, Tensor], Tensor],
    *,
    is_face: bool,
    tone: Tone | None = None,
    bounds: Tensor | None = None,
) -> Change:
    """What the layers do to `maps`. With a tone, the tint is in the light that was shown."""
    weight, flow, warped = strengths, None, maps
    if is_face:
        weight = weight * pixels.upload(_feather(maps.shape[2]))
    if bounds is not None:
        weight = weight * bounds
    if "flow" in layers:
        flow = weight * pixels.to_maps(layers["flow"])
        if is_face:
            flow -= flow.clip(-STILL_PIXELS, STILL_PIXELS)
        flow = smooth("flow", flow)
        warped = pixels.warp(maps, flow)
    tint = pixels.to_maps(layers["colour"] if "colour" in layers else layers["frame"])
    tint = tint - (tone.show(warped) if tone else warped)
    tint *= weight * pixels.to_maps(layers["mask"]) if "mask" in layers else weight
    tint = smooth("tint", tint)
    if is_face:
        nearby = pixels.blur(abs(tint).mean(axis=1, keepdims=True), [1 / 7] * 7)
        tint = tint * (nearby / (STRAY_LEVELS * strengths) - 1).clip(0, 1)
    return Change(tint, flow, warped)


def faded(pixels: Pixels, maps: Tensor, change: Change, weights: Tensor) -> Change:
    if change.flow is None:
        return change._replace(tint=weights * change.tint)
    flow = weights * change.flow
    return Change(weights * change.tint, flow, pixels.warp(maps, flow))


def face_overlay(pixels: Pixels, change: Change, tone: Tone | None = None) -> Overlay:
    """The warp moves the picture's own pixels and the paint is added as a change, so skin and hair
    keep detail that the crop is too small to hold. Under thick paint, that detail fades out.
    """
    thickness = pixels.blur(abs(change.tint).mean(axis=1, keepdims=True), (0.25, 0.5, 0.25))
    cover = ((thickness - THIN_LEVELS) / (THICK_LEVELS - THIN_LEVELS)).clip(0, 1)
    tint = tone.restore(change.tint) if tone else change.tint
    return Overlay(tint + cover * change.warped, cover, change.flow)


def retouch_overlay(
    pixels: Pixels,
    maps: Tensor,
    tone: Tone | None,
    tint: Tensor,
    cover: Tensor | None = None,
    flow: Tensor | None = None,
) -> Overlay:
    """From the layers of a retouching graph, which says itself how much detail is covered."""
    paint = tone.restore(tint) if tone else tint
    if cover is not None:
        paint = paint + cover * (maps if flow is None else pixels.warp(maps, flow))
    return Overlay(paint, cover, flow)


def frame_overlay(change: Change, keeps_detail: bool) -> Overlay:
    if keeps_detail:
        return Overlay(change.tint, None, change.flow)
    return Overlay(change.warped + change.tint, 0 * change.tint[:, :1] + 1, None)


@cache
def _feather(size: int) -> Array:
    """Fades the edit out toward the crop's edges, so that it leaves no seam."""
    inward = np.minimum(np.arange(size), np.arange(size)[::-1]) / (FEATHER * size)
    ramp = np.sin(np.minimum(inward, 1) * np.pi / 2, dtype=np.float32) ** 2
    return np.outer(ramp, ramp)
