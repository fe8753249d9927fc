"""Between a picture's own mode and the RGB in which it is edited."""

import io

import numpy as np
from PIL import Image, ImageCms

from engine.errors import InputError
from engine.media.images.still import Header, Raster, Still, eight_bits
from engine.support.arrays import Array

INK_FORMATS = {"CMYK": ("JPEG", "TIFF"), "LAB": ("TIFF",)}
OPAQUE_FORMATS = "JPEG", "DIB", "PCX", "PPM"
HDR_FORMATS = "PNG", "HEIF", "AVIF"
GREY_LEVELS = 2  # of 255; with channels further apart, the edit has added colour


def base_mode(image: Image.Image) -> str:
    if image.mode.startswith("I") or image.mode in ("LA", "La"):
        return "L"
    return {"PA": "P"}.get(image.mode, "RGB" if image.mode.startswith("RGB") else image.mode)


def channels_of(image: Image.Image, header: Header) -> Array:
    """Grey or RGB, and then any alpha."""
    if image.mode == "F" or (image.mode == "I" and header.format != "PPM"):
        raise InputError(
            "signed and 32-bit pictures have no fixed white: save it with 8 or 16 bits"
        )
    if image.mode.startswith("I"):
        return np.asarray(image).astype(np.uint16)[..., None]
    if image.mode in INK_FORMATS:
        return np.asarray(_converted(image, "RGB", header))
    mode = ("L" if header.mode in ("1", "L") else "RGB") + "A" * image.has_transparency_data
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def raster_of(still: Still, format_name: str, plain_rgb: bool) -> Raster:
    """In the picture's own mode, as far as the edit and the format allow."""
    header, values, mode, alpha = still.header, still.pixels, "RGB", still.alpha
    if header.is_hdr and format_name not in HDR_FORMATS:
        raise InputError(f"{format_name} cannot hold HDR: write a .png, a .heic or an .avif")
    if alpha is not None and format_name in OPAQUE_FORMATS:
        if eight_bits(alpha).min() < 255:
            raise InputError(f"{format_name} cannot hold this picture's transparency: write a .png")
        alpha = None
    if still.inks and format_name in INK_FORMATS[still.inks.mode] and not plain_rgb:
        return Raster(_inks(still, still.inks), still.inks.mode)
    if header.mode in ("1", "L") and not plain_rgb and _is_grey(values):
        values, mode = values[..., 1:2], "L"
    if alpha is not None:
        values, mode = np.dstack([values, alpha]), mode + "A"
    return Raster(eight_bits(values) if plain_rgb else values, mode)


def _is_grey(values: Array) -> bool:
    red, green, blue = np.moveaxis(eight_bits(values), 2, 0).astype(np.int16)
    return bool(max(abs(red - green).max(), abs(blue - green).max()) <= GREY_LEVELS)


def _inks(still: Still, own: Image.Image) -> Array:
    """Only the edited pixels are separated again."""
    edited = (still.pixels != channels_of(own, still.header)).any(axis=2, keepdims=True)
    new = _converted(Image.fromarray(still.pixels), own.mode, still.header)
    inks = [np.frombuffer(image.tobytes(), np.uint8) for image in (new, own)]
    return np.where(edited, *(values.reshape(own.height, own.width, -1) for values in inks))


def _converted(image: Image.Image, mode: str, header: Header) -> Image.Image:
    if header.mode != "CMYK" or "icc_profile" not in header.metadata:
        return image.convert(mode)
    profiles = io.BytesIO(header.metadata["icc_profile"]), ImageCms.createProfile("sRGB")
    source, target = profiles if mode == "RGB" else profiles[::-1]
    return ImageCms.profileToProfile(image, source, target, outputMode=mode) or image
