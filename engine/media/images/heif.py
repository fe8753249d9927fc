"""HEIC, through pillow-heif."""

import io
from typing import Any

import numpy as np

from engine.media.images.still import SRGB, Header, Raster
from engine.media.sizing import Scale
from engine.support.arrays import Array

QUALITY = Scale(usual=60, least=35, most=100, doubling=12)
LOSSLESS, IDENTITY, BT601, UNSPECIFIED = -1, 0, 6, 2
PROPERTIES = (
    *("exif", "xmp", "icc_profile", "metadata", "pixel_aspect_ratio", "content_light_level"),
    *("mastering_display_colour_volume", "ambient_viewing_environment"),
    "nominal_diffuse_white_luminance",
)


def describe(image: Any, content: bytes, header: Header) -> None:
    info, tags = image.info, image.info.get("nclx_profile", {})
    header.bits = info["bit_depth"]
    header.cicp = stated(tags.get("color_primaries"), tags.get("transfer_characteristics"))
    header.coding = {key: info[key] for key in ("chroma", "thumbnails", "tiling") if key in info}
    header.coding |= {key: tags[key] for key in ("matrix_coefficients", "full_range_flag") if tags}
    if tags.get("matrix_coefficients") == IDENTITY:
        header.coding["quality"] = LOSSLESS
    if info["depth_images"]:
        header.extras.append("its depth map")
    header.extras += [f"its auxiliary picture {kind}" for kind in info["aux"]]
    header.extras += boxes_left_out(content, "a sequence of frames" * (b"msf1" in content[:64]))


def boxes_left_out(content: bytes, *others: str) -> list[str]:
    """What HEIC and AVIF may hold, and their libraries do not show."""
    found = {
        "its gain map": b"tmap" in content[: content.find(b"mdat")],
        "a motion photo's video": b"MotionPhoto" in content,
    }
    return [name for name, is_there in found.items() if is_there] + [*filter(None, others)]


def stated(primaries: int | None, transfer: int | None) -> tuple[int, int]:
    """A picture that leaves these open is shown as sRGB."""
    first, second = (None if tag == UNSPECIFIED else tag for tag in (primaries, transfer))
    return first or SRGB[0], second or SRGB[1]


def deep_values(content: bytes, page: int) -> Array:
    import pillow_heif

    return np.array(pillow_heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False)[page])


def encode(raster: Raster, header: Header) -> bytes:
    return encode_pages([raster], [header], primary=0)


def encode_pages(rasters: list[Raster], headers: list[Header], primary: int) -> bytes:
    import pillow_heif

    heif = pillow_heif.HeifFile()
    for raster, header in zip(rasters, headers, strict=True):
        mode = raster.mode + ";16" * raster.is_deep
        info = heif.add_frombytes(mode, raster.size, raster.values.tobytes()).info
        info |= {"matrix_coefficients": BT601, "full_range_flag": 1} | header.coding
        info |= {key: header.metadata[key] for key in PROPERTIES if key in header.metadata}
        info["color_primaries"], info["transfer_characteristics"] = header.cicp
        info["bit_depth"] = 10 if header.bits <= 10 else 12
    options = {
        key: value for key, value in headers[0].coding.items() if key in ("quality", "chroma")
    }
    if options["quality"] == QUALITY.most:  # only a lossless input takes that many bytes
        options["quality"] = LOSSLESS
    heif.save(
        file := io.BytesIO(),
        primary_index=primary,
        enc_params={"preset": "superfast"},  # the default takes ten times as long
        **options,
    )
    return file.getvalue()
