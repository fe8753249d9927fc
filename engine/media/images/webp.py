"""WebP, which stays lossless if it was."""

import re
from typing import Any

from engine.media.images.pillow import saved
from engine.media.images.still import Header, Raster
from engine.media.sizing import Scale

QUALITY = Scale(usual=85, least=50, most=100, doubling=15)


def describe(image: Any, content: bytes, header: Header) -> None:
    first_picture = re.search(rb"VP8[L ]", content)  # Pillow does not say which kind it decoded
    if first_picture and first_picture[0] == b"VP8L":
        header.coding = {"lossless": True, "exact": True, "quality": 50}  # that is, the effort


def encode(raster: Raster, header: Header) -> bytes:
    return saved(raster.image(), header, **header.coding)
