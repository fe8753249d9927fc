"""AVIF. Pillow knows only 8 bits and sRGB, so OpenCV and FFmpeg take the rest."""

import io
import struct
from typing import Any

import numpy as np

from engine.errors import InputError
from engine.media.images.heif import boxes_left_out, stated
from engine.media.images.pillow import saved
from engine.media.images.still import SRGB, Header, Raster, rescaled
from engine.media.sizing import Scale

QUALITY = Scale(usual=70, least=40, most=95, doubling=22)
SPEED = 8


def describe(image: Any, content: bytes, header: Header) -> None:
    import av

    header.extras += boxes_left_out(content)
    with av.open(io.BytesIO(content), "r", "mov") as container:
        track = container.streams.video[0].codec_context
        header.cicp = stated(track.color_primaries, track.color_trc)
        if pixels := track.format:
            header.bits = pixels.components[0].bits
            chroma = {(4, 4): "4:4:4", (2, 4): "4:2:2"}
            if name := chroma.get((pixels.chroma_width(4), pixels.chroma_height(4))):
                header.coding = {"subsampling": name} if len(pixels.components) > 1 else {}
    if b"clli" in content[: content.find(b"mdat")]:
        header.extras.append("its content light level")


def encode(raster: Raster, header: Header) -> bytes:
    if not raster.is_deep and header.cicp == SRGB:
        return saved(raster.image(), header, speed=SPEED, **header.coding)
    import cv2

    kinds = {"exif": cv2.IMAGE_METADATA_EXIF, "xmp": cv2.IMAGE_METADATA_XMP}
    kinds["icc_profile"] = cv2.IMAGE_METADATA_ICCP
    blocks = {kinds[key]: header.metadata[key] for key in kinds if key in header.metadata}
    bits = (10 if header.bits <= 10 else 12) if raster.is_deep else 8
    settings = cv2.IMWRITE_AVIF_DEPTH, bits, cv2.IMWRITE_AVIF_SPEED, SPEED
    content = cv2.imencodeWithMetadata(
        ".avif",
        rescaled(raster.bgr(), 16, bits) if raster.is_deep else raster.bgr(),
        list(blocks),
        [np.frombuffer(block.removeprefix(b"Exif\0\0"), np.uint8) for block in blocks.values()],
        [*settings, cv2.IMWRITE_AVIF_QUALITY, header.coding["quality"]],
    )[1].tobytes()
    return content if header.cicp == SRGB else _tagged(content, header.cicp)


def _tagged(content: bytes, cicp: tuple[int, int]) -> bytes:
    """OpenCV says sRGB twice, in the container and in the AV1 stream, and readers use either."""
    import av
    from av.bitstream import BitStreamFilterContext

    with av.open(io.BytesIO(content), "r", "mov") as container:
        track = container.streams.video[0]
        packet = next(container.demux(track))
        old = bytes(packet)
        settings = "av1_metadata=color_primaries={}:transfer_characteristics={}".format(*cicp)
        new = bytes(BitStreamFilterContext(settings, track).filter(packet)[0])
    if len(new) != len(old):
        raise InputError("AVIF cannot be written with this picture's colour tags: write a .png")
    start = content.index(b"nclx") + 4
    return (content[:start] + struct.pack(">HH", *cicp) + content[start + 4 :]).replace(old, new)
