"""Pillow's formats, and what is common to reading and writing all of them."""

import io
from functools import cache
from pathlib import Path
from typing import IO, Any

from PIL import Image, UnidentifiedImageError

from engine.media.images.still import Header
from engine.support.arrays import Array

# Pillow would hand EPS to Ghostscript, and of the others it knows only the headers.
NOT_READ = "EPS", "MPEG", "BUFR", "GRIB", "HDF5", "WMF"
COMMON = "JPEG", "PNG"  # tried first, since loading the other plugins takes time
# Those that Pillow writes with the pixels whole, at their own size.
WRITTEN = {*COMMON, "AVIF", "BMP", "DDS", "DIB", "HEIF", "JPEG2000", "PCX", "PPM", "QOI", "SGI"}
WRITTEN |= {"TGA", "TIFF", "WEBP"}
SAVED_METADATA = "icc_profile", "exif", "xmp", "dpi", "comment"


@cache
def _all_formats() -> list[str]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    # HEIF's plugin would also claim some AVIFs, and those with no signature claim anything.
    names = sorted(Image.OPEN, key=lambda name: (Image.OPEN[name][1] is None, name))
    return [name for name in names if name not in NOT_READ]


def open_image(file: IO[bytes]) -> Image.Image:
    """By its content. Only its header is read so far."""
    try:
        return Image.open(file, formats=COMMON)
    except UnidentifiedImageError:
        return Image.open(file, formats=_all_formats())


def format_of_ending(path: Path) -> str | None:
    ending = path.suffix.lower()
    Image.preinit()
    if (name := Image.EXTENSION.get(ending)) not in COMMON:
        name = Image.EXTENSION.get(ending) if ending and _all_formats() else None
    name = "JPEG" if name == "MPO" else name
    return name if name in COMMON or (name and name in _all_formats()) else None


def saved(image: Image.Image, header: Header, **options: Any) -> bytes:
    """The file, with the metadata that Pillow can give this format."""
    if header.format not in COMMON:
        _all_formats()
    metadata = {key: value for key, value in header.metadata.items() if key in SAVED_METADATA}
    image.save(file := io.BytesIO(), header.format, **metadata | options)
    return file.getvalue()


def saved_by_opencv(ending: str, bgr: Array, *parameters: int) -> bytes:
    """For 16 bits in colour, which Pillow cannot write."""
    import cv2

    return cv2.imencode(ending, bgr, parameters)[1].tobytes()
