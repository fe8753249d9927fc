"""Reads what a file says of a picture, and names what a second file has not kept of that."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from engine.media.images import jpeg, png, tiff
from engine.media.images.codecs import codec_of
from engine.media.images.modes import base_mode
from engine.media.images.still import Header

# The keys of Pillow's `info` that say how the pixels are stored, or that are read in another way.
STORAGE = {
    *("jfif", "jfif_version", "jfif_unit", "jfif_density", "adobe", "adobe_transform", "mp"),
    *("mpoffset", "progressive", "progression", "compression", "interlace", "transparency"),
    *("orientation", "original_orientation", "primary", "bit_depth", "chroma", "nclx_profile"),
    *("thumbnails", "depth_images", "aux", "tiling", "icc_profile_type", "sizes", "resolution"),
    *("loop", "duration", "timestamp", "background", "bbox", "blend", "disposal", "default_image"),
    *("version", "extension", "scale", "flashpix", "colorspace"),
}
NAMES = {
    "icc_profile": "its colour profile",
    "exif": "some of its EXIF",
    "xmp": "its XMP",
    "IPTC": "its IPTC",
    "dpi": "its resolution",
    "heif": "its camera matrices",
    "metadata": "its metadata blocks",
    jpeg.SEGMENTS: "its other JPEG segments",
    png.CHUNKS: "some of its PNG chunks",
}
MODES = {"1": "black and white", "L": "grey", "P": "a palette", "LAB": "Lab"}


def read_header(image: Image.Image, content: bytes) -> Header:
    metadata = {str(k): v for k, v in image.info.items() if k not in STORAGE and v}
    for key in {"xmp", "comment"} & metadata.keys():
        value = metadata[key][0] if isinstance(metadata[key], tuple) else metadata[key]
        metadata[key] = value.encode() if isinstance(value, str) else value
    if not isinstance(metadata.get("exif", b""), bytes):
        del metadata["exif"]  # a PNG's text of that name, which is kept as a chunk
    elif "exif" in metadata:
        metadata["exif"] = b"Exif\0\0" + metadata["exif"].removeprefix(b"Exif\0\0")
    header = Header(str(image.format), base_mode(image), metadata=metadata)
    codec_of(image.format).describe(image, content, header)
    blocks = sum(len(value) for value in header.metadata.values() if isinstance(value, bytes))
    header.coded_bytes = len(content) - blocks
    return header


def differences(old: Header, new: Header) -> Iterator[str]:
    """One sentence for each."""
    if new.mode != old.mode:
        before, after = (MODES.get(header.mode, header.mode) for header in (old, new))
        yield f"it is written in {after}, not in {before}"
    if new.bits < old.bits:
        yield f"it is written with {new.bits} bits, not {old.bits}"
    if new.cicp != old.cicp:
        yield f"its colour tags are left out, so its colours will look different in {new.format}"
    lost = [key for key, value in old.metadata.items() if not _is_kept(key, value, new)]
    for part in [*old.extras, *(NAMES.get(key, f"its field {key!r}") for key in lost)]:
        yield f"left out: {part}"


def _is_kept(key: str, value: Any, new: Header) -> bool:
    if key == png.CHUNKS and new.format != "PNG":  # those that Pillow reads are named as fields
        return all(name in (*png.TEXT, b"pHYs", b"sRGB", b"gAMA", b"cHRM") for name, _ in value)
    if key == "exif":
        written = new.metadata.get(key, b"")
        return written == value or _tags(value).items() <= _tags(written).items()
    if key not in new.metadata:
        return False
    if key == "dpi":  # each format rounds it in its own way
        return bool(np.allclose(np.array(value, float), np.array(new.metadata[key], float), atol=1))
    if isinstance(value, list):
        return all(item in new.metadata[key] for item in value)
    return bool(value == new.metadata[key])


def _tags(block: bytes) -> dict[tuple[int, int], str]:
    try:
        (exif := Image.Exif()).load(block)
    except (SyntaxError, struct.error):
        return {(0, 0): repr(block)}
    tables = {0: dict(exif)} | {tag: exif.get_ifd(tag) for tag in tiff.SUB_TABLES}
    pointers = {*tiff.SUB_TABLES, ExifTags.IFD.Interop}
    return {
        (table, tag): repr(value)
        for table, tags in tables.items()
        for tag, value in tags.items()
        if tag not in pointers and (table or tag not in tiff.LAYOUT)
    }
