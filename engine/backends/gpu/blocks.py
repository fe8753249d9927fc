"""A convolution to three channels leaves tensor cores idle; blocks of pixels fill them."""

from itertools import product

import numpy as np

from engine.bundle import Manifest
from engine.support.arrays import Array


def block_side(kernel_shape: tuple[int, ...], manifest: Manifest) -> int:
    """The side of the block for a convolution of stride 1 at full size, or 1 to leave it alone."""
    outputs, _, side, _ = kernel_shape
    return min(4, manifest.size_multiple) if outputs <= 4 and side == 7 else 1


def block_kernel(kernel: Array, side: int) -> Array:
    """At a stride of `side`, and followed by a pixel shuffle, this equals `kernel`."""
    shifted = [
        np.pad(kernel, [(0, 0), (0, 0), (y, side - 1 - y), (x, side - 1 - x)])
        for y, x in product(range(side), repeat=2)
    ]
    return np.stack(shifted, axis=1).reshape(-1, *shifted[0].shape[1:])
