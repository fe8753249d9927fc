"""A picture in the planes and colours that it came in, on the host or on a device.

Its coordinates are those in which it is shown: upright, with square pixels. Only the small views
that the networks see are ever converted to RGB.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from engine.errors import InputError
from engine.pixels.colours import LUMA_WEIGHTS, RGB_8, RGB_16, SHOWN_SIGNALS, Colours, standard_yuv
from engine.pixels.geometry import Size, Window, stretch
from engine.support.arrays import Array, check_size

IDENTITY = np.eye(3)

Copy = Callable[[Any], Any]


class Plane(NamedTuple):
    pixels: Any  # an array or a tensor of (height, width, channels)
    matrix: Array  # from the picture's coordinates to this plane's

    @property
    def size(self) -> Size:
        height, width, _ = self.pixels.shape
        return width, height


@dataclass
class Picture:
    """Its planes are a copy, which is ours to edit even if the caller reuses its buffer."""

    planes: list[Plane]
    size: Size
    colours: Colours
    result: Callable[[], Any]  # the planes, in the form that they were given in
    # The parts that have been reduced so far, by plane and factor.
    mip_levels: dict[tuple[int, int], list[tuple[Window, Array]]] = field(default_factory=dict)

    @property
    def on_host(self) -> bool:
        return isinstance(self.planes[0].pixels, np.ndarray)


@dataclass(frozen=True)
class Surface:
    """A 4:2:0 frame as a hardware decoder gives it: NV12 if it is uint8, and P010 if uint16."""

    data: Any  # (height * 3 / 2, width): the rows of luma, then those of interleaved chroma
    matrix: str = "bt709"
    full_range: bool = False
    transfer: str = "sdr"
    bits: int = 10  # of each uint16, counted from the top


def rgb_picture(array: Any, copy: Copy = np.ndarray.copy, present: Copy = np.asarray) -> Picture:
    """`present` gives the edited copy the type that the caller used."""
    colours = RGB_16 if _is_deep(array) else RGB_8
    if array.ndim != 3 or array.shape[2] != 3 or 0 in array.shape:
        raise InputError(f"a picture's shape must be (height, width, 3), not {tuple(array.shape)}")
    height, width, _ = array.shape
    check_size(width, height)
    own = copy(array)
    return Picture([Plane(own, IDENTITY)], (width, height), colours, lambda: present(own))


def surface_picture(surface: Surface, array: Any, copy: Copy, present: Copy) -> Picture:
    """`array` is the surface's data."""
    known = {"matrix": LUMA_WEIGHTS, "transfer": SHOWN_SIGNALS, "bits": (10, 12, 16)}
    for name, allowed in known.items():
        if (value := getattr(surface, name)) not in tuple(allowed):  # type: ignore[arg-type]
            choices = ", ".join(map(str, allowed))  # type: ignore[call-overload]
            raise InputError(f"a surface's {name} is one of {choices}, not {value!r}")
    bits = surface.bits if _is_deep(array) else 8
    if array.ndim != 2 or 0 in array.shape or array.shape[0] % 3 or array.shape[1] % 2:
        raise InputError(
            "a surface's shape must be (height * 3 / 2, width), with an even height and width,"
            f" not {tuple(array.shape)}"
        )
    size = width, height = array.shape[1], array.shape[0] // 3 * 2
    check_size(width, height)
    own = copy(array)
    luma = Plane(own[:height, :, None], IDENTITY)
    chroma = Plane(own[height:].reshape(height // 2, -1, 2), stretch((2, 2), (1, 1)))
    colours = standard_yuv(surface.matrix, bool(surface.full_range), surface.transfer, bits)
    return Picture([luma, chroma], size, colours, lambda: replace(surface, data=present(own)))


@cache  # NumPy takes longer to name a type than to copy a small picture
def _type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _is_deep(array: Any) -> bool:
    if _type_name(array.dtype) not in ("uint8", "uint16"):
        raise InputError(f"a picture must be a uint8 or uint16 array, not {array.dtype}")
    return bool(array.itemsize == 2)
