"""Rounds a convolution's kernel to whole numbers, with one scale for each output channel."""

import numpy as np

from engine.support.arrays import Array


def whole_kernel(kernel: Array, peak: int) -> tuple[Array, Array]:
    """Whole numbers within ±`peak`, and the unit of each output channel's.

    Neighbouring pixels are alike, so it is the sum of a window's errors that shows. The weights
    that are nearest to a tie are rounded the other way, until that sum is under a half.
    """
    unit = np.abs(kernel).max((1, 2, 3), keepdims=True).clip(min=1e-30) / peak
    windows = (kernel / unit).reshape(*kernel.shape[:2], -1)
    nearest = np.rint(windows)
    shortfall = np.rint((windows - nearest).sum(2, keepdims=True))
    direction = np.sign(shortfall)
    rank = (direction * (nearest - windows)).argsort(2).argsort(2)
    whole = (nearest + direction * (rank < np.abs(shortfall))).clip(-peak, peak)
    return whole.reshape(kernel.shape), unit
