"""The small JPEGs inside metadata, which would otherwise go on showing the picture unedited."""

import io
import re
from contextlib import suppress
from typing import Any

from PIL import Image

from engine.media.images import jpeg
from engine.media.images.still import Raster

START = re.compile(rb"\xff\xd8\xff[\xdb\xe0\xe1\xed\xee\xc4\xc0]")
ENCODED_START = b"/9j/"  # the same in Base64, as XMP holds it
QUALITIES = 85, 60, 30, 5
STALE = "its metadata may still hold a preview of the unedited picture"


def with_new_previews(metadata: dict[str, Any], raster: Raster) -> tuple[dict[str, Any], list[str]]:
    """Each is redrawn in its own bytes, so that no offset moves, as a maker's notes require."""
    notes = set()

    def redrawn(block: bytes) -> bytes:
        position = 0
        while found := START.search(block, position):
            start, position = found.start(), found.end()
            if new := _preview(block[start:], raster):
                block, position = block[:start] + new + block[start + len(new) :], start + len(new)
            else:
                notes.add(STALE)
        if ENCODED_START in block:
            notes.add(STALE)
        return block

    metadata = metadata | {key: redrawn(metadata[key]) for key in {"exif", "xmp"} & metadata.keys()}
    if segments := metadata.get(jpeg.SEGMENTS):
        metadata[jpeg.SEGMENTS] = [(marker, redrawn(data)) for marker, data in segments]
    return metadata, list(notes)


def _preview(rest: bytes, raster: Raster) -> bytes | None:
    """One of the same length as the JPEG with which `rest` begins."""
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        old = Image.open(file := io.BytesIO(rest), formats=["JPEG"])
        length, side = rest.index(jpeg.END, file.tell()) + len(jpeg.END), max(old.size)
        step = max(1, max(raster.size) // (4 * side))
        small = Raster(raster.values[::step, ::step], raster.mode).image().convert("RGB")
        small.thumbnail((side, side))
        for quality in QUALITIES:
            small.save(file := io.BytesIO(), "JPEG", quality=quality, optimize=True)
            if file.tell() <= length:
                return file.getvalue().ljust(length, b"\0")
    return None
