"""The arrays that travel through the engine."""

from typing import Any

from numpy.typing import NDArray

from engine.errors import InputError

Array = NDArray[Any]
Arrays = dict[str, Array]  # a graph's inputs or outputs by name, each with the batch first
Rgb = NDArray[Any]  # (height, width, 3), uint8 or uint16

MAX_PIXELS = 120_000_000
MAX_SIDE = 32_000  # OpenCV's warps address pixels with 16 bits


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(
            f"{width}×{height} is past the limit of {MAX_PIXELS // 10**6} megapixels"
            f" and {MAX_SIDE} pixels a side"
        )
