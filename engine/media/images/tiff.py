"""TIFF, whose metadata shares one table of tags with the layout of its pixels."""

import io
from dataclasses import replace
from typing import Any

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from engine.media.images.pillow import saved, saved_by_opencv
from engine.media.images.still import Header, Raster

Tag = ExifTags.Base
LAYOUT = {
    *range(Tag.NewSubfileType, Tag.FillOrder + 1),
    *range(Tag.SamplesPerPixel, Tag.MaxSampleValue + 1),
    Tag.Predictor,
    *range(Tag.ColorMap, Tag.TransferRange + 1),
    *range(Tag.JPEGProc, Tag.ReferenceBlackWhite + 1),
    *(Tag.StripOffsets, Tag.Orientation, Tag.PlanarConfiguration, Tag.JPEGTables),
    *(Tag.FreeOffsets, Tag.FreeByteCounts, Tag.T4Options, Tag.T6Options),
}
LAYERS = 37724  # Photoshop's, which still show the picture unedited
OWN_TAGS = {"icc_profile": Tag.InterColorProfile, "xmp": Tag.XMLPacket, "IPTC": Tag.IPTCNAA}
SUB_TABLES = ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo
COMPRESSIONS = {"raw": 1, "tiff_lzw": 5, "tiff_adobe_deflate": 8, "packbits": 32773}
BYTE, UNDEFINED, UNASSOCIATED_ALPHA, INCH = 1, 7, 2, 2


def describe(image: Any, content: bytes, header: Header) -> None:
    tags, exif = image.tag_v2, Image.Exif()
    header.bits = 16 if max(tags.get(Tag.BitsPerSample, [1])) > 8 else 8
    compression = image.info.get("compression")
    header.coding = {"compression": compression} if compression in COMPRESSIONS else {}
    if Tag.XResolution not in tags:
        header.metadata.pop("dpi", None)  # Pillow makes one up
    if Tag.IPTCNAA in tags:
        header.metadata["IPTC"] = _as_bytes(tags, Tag.IPTCNAA)
    if "jpeg" in str(compression):
        header.extras.append("its JPEG compression")
    if LAYERS in tags:
        header.extras.append("its Photoshop layers")
    if Tag.SubIFDs in tags:
        header.extras.append("its further resolutions")
    if tags.get(Tag.SamplesPerPixel, 1) > len(image.getbands()):
        header.extras.append("its extra channels")
    source = image.getexif()
    for tag in tags.keys() - LAYOUT - {LAYERS, *OWN_TAGS.values()}:
        exif[tag] = _table(source, tag) if tag in SUB_TABLES else tags[tag]
    if exif:
        header.metadata["exif"] = exif.tobytes()


def encode(raster: Raster, header: Header) -> bytes:
    compression = header.coding.get("compression", "tiff_adobe_deflate")
    if raster.is_deep:
        import cv2

        setting = cv2.IMWRITE_TIFF_COMPRESSION, COMPRESSIONS[compression]
        plain = saved_by_opencv(".tif", raster.bgr(), *setting)
    else:
        plain = saved(raster.image(), replace(header, metadata={}), compression=compression)
    # Neither library writes all metadata, so a new table goes in front of the plain file. Pillow
    # counts the strips' offsets from that table's end.
    old: Any = Image.open(io.BytesIO(plain), formats=["TIFF"])
    table = ImageFileDirectory_v2(prefix=plain[:2])
    for tag in old.tag_v2.keys() & LAYOUT:
        table[tag] = old.tag_v2[tag]
    if raster.mode.endswith("A"):
        table[Tag.ExtraSamples] = UNASSOCIATED_ALPHA
    if dpi := header.metadata.get("dpi"):
        table.update({Tag.XResolution: dpi[0], Tag.YResolution: dpi[1], Tag.ResolutionUnit: INCH})
    (exif := Image.Exif()).load(header.metadata.get("exif", b""))
    for tag in exif.keys() - LAYOUT:
        table[tag] = _table(exif, tag) if tag in SUB_TABLES else exif[tag]
    for name, tag in OWN_TAGS.items():
        if name in header.metadata:
            table.tagtype[tag] = BYTE if name == "xmp" else UNDEFINED
            table[tag] = header.metadata[name]
    table.save(file := io.BytesIO())
    return file.getvalue() + plain


def _table(exif: Image.Exif, tag: int) -> dict[int, Any]:
    table = dict(exif.get_ifd(tag))
    if ExifTags.IFD.Interop in table:
        table[ExifTags.IFD.Interop] = exif.get_ifd(ExifTags.IFD.Interop)
    return table


def _as_bytes(tags: Any, tag: int) -> bytes:
    """Photoshop declares these bytes as 32-bit numbers."""
    if isinstance(value := tags[tag], bytes | str):
        return value if isinstance(value, bytes) else value.encode("latin-1")
    order: Any = "little" if tags.prefix == b"II" else "big"
    numbers = value if isinstance(value, tuple) else [value]
    return b"".join(n if isinstance(n, bytes) else n.to_bytes(4, order) for n in numbers)
