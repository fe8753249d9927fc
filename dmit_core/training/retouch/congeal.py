"""Congealing: bends pictures of one thing until they agree, so that their mean is sharp."""

import torch
from torch import Tensor

from dmit_core.retouch.maps import box_blur, brightness, look_up, positions

STEPS = -2, -1, 1, 2  # that are tried along each mode
ROUNDS = 1.0, 1.0, 0.7, 0.5, 0.3  # the length of a step in each
STIFFNESS = 0.002  # the correlation that a squared step has to gain


def pattern(views: Tensor, side: int) -> Tensor:
    """Each view's detail that is finer than `side`."""
    light, weights = (brightness(views) + 0.04).log(), views[:, 3:]
    around = box_blur(light * weights, side) / (box_blur(weights, side) + 0.01)
    return weights * (light - around).clamp(-0.25, 0.25)


def bent(maps: Tensor, bends: Tensor, steps: tuple[float, float]) -> Tensor:
    """`bends` is (N, 8): for x and then y, a shift, a slope along each axis and a curve."""
    (x, y), (height, width) = positions(maps), maps.shape[2:]
    x, y = torch.broadcast_tensors(2 * x / width - 1, 2 * y / height - 1)
    longer = x if width > height else y
    modes = torch.stack([torch.ones_like(x), x, y, 2 * longer * longer - 1]).flatten(1)
    moves = (bends.view(-1, 2, 4) @ modes).view(-1, 2, height, width)
    return look_up(maps, x + steps[0] * moves[:, :1], y + steps[1] * moves[:, 1:])


def fit_bends(
    patterns: Tensor, reference: Tensor, bends: Tensor, steps: tuple[float, float], length: float
) -> tuple[Tensor, Tensor]:
    """One round of coordinate descent. Gives the bends, and how well each view then matches."""

    def score(trial: Tensor) -> Tensor:
        detail = bent(patterns, trial, steps).flatten(1)
        match = torch.cosine_similarity(detail, reference.flatten(1), dim=1)
        return match - STIFFNESS * trial.square().sum(1)

    best = score(bends)
    for mode in torch.eye(bends.shape[1]):
        for trial in [bends + step * length * mode for step in STEPS]:
            scores = score(trial)
            bends, best = torch.where((scores > best)[:, None], trial, bends), best.maximum(scores)
    return bends, best


def align(
    views: Tensor, side: int, steps: tuple[float, float], share: float, *, symmetric: bool = False
) -> Tensor:
    """The `share` of the views that agree best, bent. Each is RGB, then a weight."""
    patterns, bends = pattern(views, side), torch.zeros(len(views), 8)
    reference, count = patterns.mean(0), max(1, round(share * len(views)))
    for length in ROUNDS:
        reference = reference + symmetric * reference.flip(-1)
        bends, scores = fit_bends(patterns, reference[None], bends, steps, length)
        best = scores.topk(count).indices
        reference = bent(patterns[best], bends[best], steps).mean(0)
    return bent(views[best], bends[best], steps)
