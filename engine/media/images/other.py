"""The formats that need little more than Pillow's defaults."""

import io
from typing import Any

from engine.media.images.pillow import saved, saved_by_opencv
from engine.media.images.still import Header, Raster, eight_bits
from engine.media.sizing import HEADROOM

DEEP_ENDINGS = {"PPM": ".pnm"}  # OpenCV writes these with 16 bits
LOSSY_RATIO = 4  # a photograph that is compressed further was not stored losslessly
MAY_BE_DEEP = "JPEG2000", "PPM", "PSD", "SGI", "DDS"


def describe(image: Any, content: bytes, header: Header) -> None:
    if image.format == "PSD" and getattr(image, "layers", None):
        header.extras.append("its layers")
    if image.format in ("ICO", "ICNS") and len(image.info.get("sizes", ())) > 1:
        header.extras.append("its smaller sizes")
    if image.format == "JPEG2000":
        header.coding = {"no_jp2": image.codec == "j2k"}
        ratio = image.width * image.height * len(image.getbands()) / len(content) / HEADROOM
        if ratio > LOSSY_RATIO:
            header.coding["quality_layers"] = [ratio]
    if image.format == "TGA" and "compression" in image.info:
        header.coding = {"rle": True}
    if image.format in MAY_BE_DEEP:
        header.bits = _bits(content)


def encode(raster: Raster, header: Header) -> bytes:
    if raster.is_deep and header.format in DEEP_ENDINGS:
        return saved_by_opencv(DEEP_ENDINGS[header.format], raster.bgr())
    if header.format == "BMP" and raster.mode.endswith("A"):  # Pillow would not declare the alpha
        return saved_by_opencv(".bmp", eight_bits(raster.bgr()))
    return saved(raster.image(), header, **header.coding)


def _bits(content: bytes) -> int:
    """Pillow reduces deep colour without saying so."""
    import av

    try:
        with av.open(io.BytesIO(content), "r", options={"protocol_whitelist": "none"}) as file:
            pixels = file.streams.video[0].format
    except (av.FFmpegError, IndexError):
        return 8
    return 16 if pixels and pixels.components[0].bits > 8 else 8
