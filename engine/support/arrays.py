"""The arrays that travel through the engine."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.errors import InputError

Array = NDArray[Any]
Arrays = dict[str, Array]  # a graph's inputs or outputs by name, each with the batch first
Picture = NDArray[Any]  # (height, width, 3) RGB, uint8 or uint16

MAX_PIXELS = 120_000_000
MAX_SIDE = 32_000  # OpenCV's warps address pixels with 16 bits


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(
            f"{width}×{height} is past the limit of {MAX_PIXELS // 10**6} megapixels"
            f" and {MAX_SIDE} pixels a side"
        )


def copy_picture(image: object) -> Picture:
    """A checked copy, which is ours to edit even if the caller reuses its buffer."""
    picture = np.asarray(image)
    if picture.dtype not in (np.uint8, np.uint16):
        raise InputError(f"a picture must be a uint8 or uint16 array, not {picture.dtype}")
    if picture.ndim != 3 or picture.shape[2] != 3 or not picture.size:
        raise InputError(f"a picture's shape must be (height, width, 3), not {picture.shape}")
    check_size(picture.shape[1], picture.shape[0])
    return picture.copy()


def level(picture: Picture) -> int:
    """One of the graphs' 255 grey levels, in the picture's own units."""
    return 257 if picture.dtype == np.uint16 else 1
