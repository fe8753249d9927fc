"""Composites overlays onto one plane of many pictures."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from engine.pixels.colours import Colours
from engine.pixels.geometry import Window, covered, prefilter, shift
from engine.pixels.protocol import Overlay
from engine.pixels.pytorch.sample import (
    PlaneStack,
    Windows,
    affine_grid,
    blur,
    normalising,
    sample,
    warp,
)
from engine.support.arrays import Array


def composite(
    stack: PlaneStack,
    rows: Sequence[int],
    matrices: Sequence[Array],
    overlay: Overlay,
    whole: bool,
    colours: Colours,
) -> list[Window]:
    """The overlay's paint is in the plane's own values. Gives the windows that were written."""
    paint, cover, flow = overlay
    size, upload = (paint.shape[3], paint.shape[2]), stack.transfer.upload
    forward = np.array([stack.matrices[row] for row in rows]) @ np.array(matrices)
    windows = [covered(m, size, stack.sizes[row]) for m, row in zip(forward, rows, strict=True)]
    corners = np.array([shift(window.left, window.top) for window in windows])
    backward = normalising(size) @ np.linalg.inv(forward) @ corners
    table = upload(np.concatenate([backward, forward[:, :2, :2]], axis=2).astype(np.float32))
    painting = paint if cover is None else torch.cat([paint, cover], dim=1)
    filters = [prefilter(matrix) for matrix in forward]
    if (longest := max(map(len, filters))) > 1:
        taps = [f if len(f) == longest else np.pad(f, (longest - len(f)) // 2) for f in filters]
        painting = blur(painting, upload(np.array(taps)))
    if flow is not None:
        flow = (table[:, :, 3:, None, None] * flow[:, None]).sum(2)
    border = "border" if whole else "zeros"
    for indices in _passes(rows):
        for part in stack.transfer.in_parts(indices, [windows[index].size for index in indices]):
            target = Windows(stack, [rows[i] for i in part], [windows[i] for i in part])
            chosen, (x, y) = upload(np.array(part)), target.positions()
            grid, maps = affine_grid(table[chosen, :, :3], x, y), target.read()
            if flow is not None:
                maps = warp(maps, sample(flow[chosen], grid, "bilinear", border), x, y)
            painted = sample(painting[chosen], grid, "bicubic", border)
            if cover is not None:
                painted = painted[:, :-1].addcmul(maps, painted[:, -1:], value=-1)
            target.write(_rounded(painted.add_(maps), colours))
    return windows


def _passes(rows: Sequence[int]) -> list[list[int]]:
    """A picture's overlays may overlap, so each pass takes one from each picture."""
    passes, taken = defaultdict(list), Counter[int]()
    for index, row in enumerate(rows):
        passes[taken[row]].append(index)
        taken[row] += 1
    return list(passes.values())


def _rounded(maps: Tensor, colours: Colours) -> Tensor:
    if colours.step == 1:
        return maps.round_().clamp_(0, colours.peak)
    return maps.div_(colours.step).round_().mul_(colours.step).clamp_(0, colours.peak)
