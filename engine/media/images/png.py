"""PNG: the input's own chunks, around pixels of 8 or 16 bits."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import ChunkStream, PngInfo, putchunk

from engine.media.images.pillow import saved, saved_by_opencv
from engine.media.images.still import SRGB, Header, Raster

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COMPRESSION = 3
TEXT = b"tEXt", b"zTXt", b"iTXt"
XMP, EXIF_AS_TEXT = "XML:com.adobe.xmp", "Raw profile type exif"
MOVED_TEXT = XMP.encode(), EXIF_AS_TEXT.encode()
# These are written anew, or hold only for the pixels as they were stored.
REWRITTEN = b"iCCP", b"eXIf", b"cICP", b"tRNS", b"hIST", b"sBIT", b"iDOT", b"acTL", b"fcTL", b"fdAT"
OF_ONE_MODE = b"bKGD"
CHUNKS = "PNG chunks"


def describe(image: Any, content: bytes, header: Header) -> None:
    header.metadata.pop(XMP, None)  # also there as "xmp"
    kept = []
    if header.metadata.pop(EXIF_AS_TEXT, None) and "exif" not in header.metadata:
        header.metadata["exif"] = image.getexif().tobytes()
    for name, data in _chunks(content):
        if name == b"IHDR":
            header.bits = max(8, data[8])
        elif name == b"cICP" and len(data) == 4:
            header.cicp = data[0], data[1]
        elif name == b"caBX":
            header.extras.append("its Content Credentials")
        elif name[:1].islower() and name not in REWRITTEN and not data.startswith(MOVED_TEXT):
            kept.append((name, data))
    if kept:
        header.metadata[CHUNKS] = kept


def encode(raster: Raster, header: Header) -> bytes:
    if not raster.is_deep:
        content = saved(raster.image(), replace(header, metadata={}), compress_level=COMPRESSION)
    else:
        import cv2

        content = saved_by_opencv(".png", raster.bgr(), cv2.IMWRITE_PNG_COMPRESSION, COMPRESSION)
    return with_chunks(content, header, same_mode=raster.mode.removesuffix("A") == header.mode)


def with_chunks(content: bytes, header: Header, same_mode: bool) -> bytes:
    """Pillow writes few kinds of chunk itself, so they are all added here, behind the first."""
    text = PngInfo()
    if xmp := header.metadata.get("xmp"):
        text.add_itxt(XMP, xmp.decode(errors="replace"))
    if "comment" in header.metadata and CHUNKS not in header.metadata:
        text.add_text("comment", header.metadata["comment"])
    # From Pillow, for the metadata that every format has.
    made = _chunks(saved(Image.new("L", (1, 1)), header, pnginfo=text))
    own = [c for c in header.metadata.get(CHUNKS, []) if same_mode or c[0] != OF_ONE_MODE]
    replaced = {name for name, _ in own} - {*TEXT}
    chunks = [c for c in made if c[0][:1].islower() and c[0] not in replaced] + own
    if header.cicp != SRGB:
        chunks.insert(0, (b"cICP", bytes([*header.cicp, 0, 1])))
    file = io.BytesIO()
    for name, data in chunks:
        putchunk(file, name, data)
    first_end = content.index(b"IHDR") + 21
    return content[:first_end] + file.getvalue() + content[first_end:]


def _chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    file = io.BytesIO(content)
    file.seek(len(SIGNATURE))
    stream, name = ChunkStream(file), b""
    while name != b"IEND" and file.tell() + 12 <= len(content):
        name, start, length = stream.read()
        yield name, b"" if name in (b"IDAT", b"fdAT") else content[start : start + length]
        file.seek(start + length + 4)
