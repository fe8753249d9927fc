"""From edited pixels to a file like the one that they came from."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.errors import InputError, one_line
from engine.media.images import heif, png
from engine.media.images.codecs import codec_of
from engine.media.images.compression import coding_for
from engine.media.images.header import differences, read_header
from engine.media.images.modes import raster_of
from engine.media.images.pillow import SAVED_METADATA, format_of_ending, open_image, saved
from engine.media.images.previews import with_new_previews
from engine.media.images.reading import LIBRARY_ERRORS, TIMING, page_count
from engine.media.images.still import Header, PictureSettings, Raster, Still
from engine.support.atomic import atomic_output

DEFAULTS = PictureSettings()
ANIMATED_FORMATS, PAGED_FORMATS = ("PNG", "WEBP", "AVIF"), ("TIFF", "HEIF")


def write_image(
    path: Path, still: Still, format_name: str | None = None, settings: PictureSettings = DEFAULTS
) -> list[str]:
    """Says what could not be kept. By default, the format is that of the name's ending."""
    return write_pages(path, [still], format_name or str(format_of_ending(path)), settings)


def write_pages(
    path: Path, pages: list[Still], format_name: str, settings: PictureSettings
) -> list[str]:
    import cv2

    if len(pages) > 1 and format_name not in (*ANIMATED_FORMATS, *PAGED_FORMATS):
        raise InputError(f"{format_name} cannot hold this picture's {len(pages)} frames")
    rasters, headers, notes = [], [], []
    try:
        for page in pages:
            rasters.append(raster := raster_of(page, format_name, settings.rgb))
            metadata, stale = with_new_previews(page.header.metadata, raster)
            headers.append(replace(page.header, metadata=metadata))
            notes += stale
        content = _encoded(rasters, headers, format_name, settings)
        notes += _not_kept(headers, content)
    except InputError:
        raise
    except (*LIBRARY_ERRORS, cv2.error) as error:
        raise InputError(f"{format_name} cannot hold this picture: {one_line(error)}") from error
    with atomic_output(path) as partial:
        partial.write_bytes(content)
    return list(dict.fromkeys(notes))


def _encoded(
    rasters: list[Raster], sources: list[Header], format_name: str, settings: PictureSettings
) -> bytes:
    coding = coding_for(rasters[0], sources[0], format_name, settings)
    headers = [
        replace(source, format=format_name, coding=coding, metadata=_fitting(source, raster))
        for source, raster in zip(sources, rasters, strict=True)
    ]
    if len(rasters) == 1:
        return codec_of(format_name).encode(rasters[0], headers[0])
    if format_name == "HEIF":
        primary = np.argmax([source.coding.get("primary", False) for source in sources])
        return heif.encode_pages(rasters, headers, int(primary))
    first, *others = images = [raster.image() for raster in rasters]
    options = {key: value for key, value in sources[0].coding.items() if key in TIMING} | coding
    if format_name == "TIFF":
        for image, header in zip(images, headers, strict=True):
            own = {k: v for k, v in header.metadata.items() if k in SAVED_METADATA}
            image.encoderinfo = {"exif": b"", "icc_profile": None} | own
    elif len({image.size for image in images}) > 1:
        raise InputError(f"{format_name} cannot hold pages of different sizes")
    else:
        shown = sources[1:] if options.get("default_image") and format_name == "PNG" else sources
        options["duration"] = [source.coding.get("duration", 0) for source in shown]
    plain = replace(headers[0], metadata={}) if format_name == "PNG" else headers[0]
    content = saved(first, plain, **options, save_all=True, append_images=others)
    return png.with_chunks(content, headers[0], False) if format_name == "PNG" else content


def _fitting(source: Header, raster: Raster) -> dict[str, Any]:
    """A colour profile holds for grey, RGB or CMYK alone."""
    own = {"1": "L", "P": "RGB", "YCbCr": "RGB"}.get(source.mode, source.mode)
    fits = raster.mode in (own, own + "A")
    return {key: value for key, value in source.metadata.items() if fits or key != "icc_profile"}


def _not_kept(sources: list[Header], content: bytes) -> list[str]:
    """From the new file itself, since the libraries drop in silence what a format cannot hold."""
    notes: list[str] = []
    with open_image(io.BytesIO(content)) as image:
        if page_count(image) < len(sources):
            notes.append("frames that are the same are merged into longer ones")
        for number, source in enumerate(sources if image.format in PAGED_FORMATS else sources[:1]):
            image.seek(number)
            notes += differences(source, read_header(image, content))
    return notes
