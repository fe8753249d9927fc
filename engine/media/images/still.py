"""A picture, and what its file says of it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from engine.pixels.colours import SHOWN_SIGNALS
from engine.support.arrays import Array, Rgb

SRGB = 1, 13  # colour primaries and transfer function, as ITU-T H.273 (CICP) numbers them
HDR_TRANSFERS = {16: "pq", 18: "hlg"}


@dataclass
class Header:
    """All of a picture but its pixels."""

    format: str = ""
    mode: str = "RGB"  # Pillow's, without alpha or depth
    bits: int = 8
    cicp: tuple[int, int] = SRGB
    metadata: dict[str, Any] = field(default_factory=dict)  # by Pillow's names, where it has them
    coding: dict[str, Any] = field(default_factory=dict)  # how to compress it again in its format
    coded_bytes: int = 0  # what its pixels take in the file
    extras: list[str] = field(default_factory=list)  # the file's parts that are never written

    @property
    def is_hdr(self) -> bool:
        return self.cicp[1] in HDR_TRANSFERS


@dataclass(frozen=True)
class Still:
    pixels: Rgb  # upright
    alpha: Array | None = None
    header: Header = field(default_factory=Header)
    inks: Image.Image | None = None  # the picture in its own mode, where that is CMYK or Lab

    def for_editing(self) -> Any:
        """HDR goes as a video frame, which can say what its values mean."""
        if not self.header.is_hdr:
            return self.pixels
        # Paint stops at paper white. In a picture that is mostly brighter, teeth would be grey.
        white = SHOWN_SIGNALS[HDR_TRANSFERS[self.header.cicp[1]]][1]
        if np.median(eight_bits(self.pixels[::8, ::8]).max(axis=2)) > 255 * white:
            return self.pixels
        import av

        layout = "rgb24" if self.pixels.dtype == np.uint8 else "rgb48le"
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(self.pixels), layout)
        frame.color_trc = self.header.cicp[1]
        return frame

    def edited(self, result: Any) -> "Still":
        """`result` is of the kind that `for_editing` gave."""
        return replace(
            self, pixels=result if isinstance(result, np.ndarray) else result.to_ndarray()
        )


@dataclass(frozen=True)
class PictureSettings:
    quality: int | None = None  # None follows the input
    rgb: bool = False  # 8-bit RGB, whatever the input is


class Raster(NamedTuple):
    """Pixels in the mode that they are to be written in."""

    values: Array  # (height, width, channels), uint8 or uint16
    mode: str

    @property
    def is_deep(self) -> bool:
        return self.values.dtype == np.uint16

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], len(self.values)

    def image(self) -> Image.Image:
        """At 8 bits, the most that Pillow holds in colour."""
        values = np.ascontiguousarray(eight_bits(self.values))
        return Image.frombytes(self.mode, self.size, values.data)

    def bgr(self) -> Array:
        """In OpenCV's order, which has no grey with alpha."""
        order = {"L": [0], "LA": [0, 0, 0, 1], "RGB": [2, 1, 0], "RGBA": [2, 1, 0, 3]}
        return np.ascontiguousarray(self.values[..., order[self.mode]])


def eight_bits(values: Array) -> Array:
    return values if values.dtype == np.uint8 else rescaled(values, 16, 8).astype(np.uint8)


def rescaled(values: Array, bits: int, new_bits: int) -> Array:
    peak, new_peak = (1 << bits) - 1, (1 << new_bits) - 1
    return ((values.astype(np.uint32) * new_peak + peak // 2) // peak).astype(np.uint16)
