"""engine/steady.py on the GPU: where that branches on the pixels, this selects, and never waits."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.edit.smoothing import (
    COARSE,
    CUT_SHARE,
    MOTION_LEVELS,
    NOISE_LEVELS,
    SLOWEST_RATE,
    VECTOR_RATE,
)
from engine.pytorch.pictures import Change, to_planes
from engine.pytorch.resample import area, blur


class Rates(NamedTuple):
    """How fast a frame is followed; 1 starts afresh."""

    pixels: Tensor | float = 1.0
    vectors: Tensor | float = 1.0


class Memory:
    def __init__(self) -> None:
        self._last: dict[str, Tensor] = {}
        self._purpose: object = None

    def observe(self, image: Tensor, purpose: object) -> Rates:
        _, height, width, _ = image.shape
        now = area(to_planes(image), (-(-width // COARSE), -(-height // COARSE)))
        seen, same_purpose = self._last.get("seen"), purpose is self._purpose
        self._last["seen"], self._purpose = now, purpose
        if seen is None or seen.shape != now.shape:
            return Rates()
        motion = (now - seen).abs().mean(1, keepdim=True)
        cut = (motion > MOTION_LEVELS / 2).float().mean() > CUT_SHARE
        vectors = torch.where(cut, 1.0, VECTOR_RATE)
        if not same_purpose:
            return Rates(1.0, vectors)
        motion = blur(F.max_pool2d(motion, 3, 1, 1), [1 / 3] * 3)
        rate = ((motion - NOISE_LEVELS) / (MOTION_LEVELS - NOISE_LEVELS)).clamp(SLOWEST_RATE, 1)
        rate = torch.where(cut, 1.0, rate)
        self._last["seen"] = seen.lerp(now, rate)
        return Rates(F.interpolate(rate, (height, width), mode="bilinear"), vectors)

    def follow(self, name: str, new: Tensor, rate: Tensor | float) -> Tensor:
        last = self._last.get(name, new)
        self._last[name] = torch.lerp(last, new, rate) if last.shape == new.shape else new
        return self._last[name]


def steadied(change: Change, memories: list[Memory], rates: list[Rates]) -> Change:
    tint = follow_all("tint", change.tint, memories, [rate.pixels for rate in rates])
    if change.flow is None:
        return Change(tint, None)
    return Change(tint, follow_all("flow", change.flow, memories, [rate.pixels for rate in rates]))


def follow_all(
    name: str, batch: Tensor, memories: list[Memory], rates: list[Tensor | float]
) -> Tensor:
    """Each row by its own memory, in order: several rows may share one."""
    rows = zip(memories, batch.split(1), rates, strict=True)
    return torch.cat([memory.follow(name, row, rate) for memory, row, rate in rows])
