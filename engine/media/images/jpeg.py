"""JPEG: the input's own tables and segments, and what phones put behind the picture."""

import io
from typing import Any

from PIL import Image, JpegImagePlugin

from engine.media.images.pillow import open_image, saved
from engine.media.images.still import Header, Raster

END = b"\xff\xd9"
# Pillow writes these itself, or they point to pictures that are left out.
REWRITTEN = (
    *(b"JFIF", b"JFXX", b"Exif\0", b"http://ns.adobe.com/xap/", b"ICC_PROFILE", b"Adobe"),
    *(b"MPF\0", b"urn:iso:std:iso:ts:21496"),
)
CREDENTIALS = "APP11"  # C2PA's, whose signature no edited picture can keep
SEGMENTS = "JPEG segments"


def describe(image: Any, content: bytes, header: Header) -> None:
    header.format = "JPEG"  # an MPO is one, with more behind it
    header.coding = {
        "qtables": image.quantization,
        "subsampling": JpegImagePlugin.get_sampling(image),
        "progressive": "progressive" in image.info,
    }
    if not image.info.get("jfif_unit"):
        header.metadata.pop("dpi", None)  # Pillow has it from the EXIF, or makes one up
    if resources := header.metadata.pop("photoshop", {}):
        header.metadata |= {"IPTC": resources[0x404]} if 0x404 in resources else {}
    comments = [data for name, data in image.applist if name == "COM"]
    segments = [(n, d) for n, d in image.applist if n != "COM" and not d.startswith(REWRITTEN)]
    if any(name == CREDENTIALS for name, _ in segments):
        header.extras.append("its Content Credentials")
    if any(data.startswith(b"JFXX") for _, data in image.applist):
        header.extras.append("its JFIF thumbnail")
    if comments:
        header.metadata["comment"] = b"\n".join(comments)
    if kept := [(0xE0 + int(name[3:]), data) for name, data in segments if name != CREDENTIALS]:
        header.metadata[SEGMENTS] = kept
    if trailer := content[_scan_start(content) :].partition(END)[2].strip(b"\0\xff\r\n "):
        what = "a motion photo's video" if b"ftyp" in trailer else "other data"
        if "mp" in image.info and b"ftyp" not in trailer:
            what = "further pictures (a preview, a second view, or a depth or gain map)"
        header.extras.append(f"{what} behind the picture")


def with_end_marker(content: bytes) -> bytes:
    """Some programs leave it out. A file that lacks pixels as well stays as it is, and fails."""
    if not content.startswith(b"\xff\xd8") or content.rfind(END) >= _scan_start(content):
        return content
    plain, padded = (
        open_image(io.BytesIO(content + filler + END)).tobytes() for filler in (b"", b"\x55" * 64)
    )
    return content + END if plain == padded else content


def encode(raster: Raster, header: Header) -> bytes:
    extra = b"".join(
        bytes([0xFF, marker]) + (len(data) + 2).to_bytes(2) + data
        for marker, data in header.metadata.get(SEGMENTS, ())
    )
    coding = header.coding or {"quality": 95}
    return saved(raster.image(), header, **{"subsampling": 0} | coding, extra=extra)


def _scan_start(content: bytes) -> int:
    """Thumbnails before this place have end markers of their own."""
    Image.open(file := io.BytesIO(content), formats=["JPEG"])
    return file.tell()
