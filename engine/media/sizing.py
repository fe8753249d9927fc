"""Finds the quality setting at which an encoder spends about as many bytes as the input did."""

from collections.abc import Callable
from math import log2
from typing import NamedTuple

HEADROOM = 1.15  # a second encoding needs more bytes than the first to look as good
NEAR_ENOUGH = 0.25  # in doublings of the size


class Scale(NamedTuple):
    """An encoder's quality setting."""

    usual: int
    least: int
    most: int
    doubling: float  # roughly the step that doubles the size; below 0 where lower is better


def matching_level(
    size_at: Callable[[int], float], size: float, scale: Scale, trials: int, least_share: float = 1
) -> int:
    """A secant search on the size's logarithm, which is nearly linear in every such setting.

    The usual level stays if it gives a smaller file that has `least_share` of the size.
    """
    level, step = scale.usual, scale.doubling
    last: tuple[int, float] | None = None
    for _ in range(trials):
        missing = log2(HEADROOM * max(size, 1) / max(size_at(level), 1))
        if abs(missing) < NEAR_ENOUGH or (not last and 0 < missing < log2(HEADROOM / least_share)):
            break
        if last and (gained := last[1] - missing) * (level - last[0]) * step > 0:
            step = (level - last[0]) / gained
        last = level, missing
        level = min(max(round(level + step * missing), scale.least), scale.most)
        if level == last[0]:
            break
    return level
