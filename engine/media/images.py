"""Still pictures, through Pillow."""

import io
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from engine.errors import InputError, one_line
from engine.support.arrays import MAX_PIXELS, Array, Rgb, check_size
from engine.support.atomic import atomic_output

FORMATS = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".png": "PNG",
    ".webp": "WEBP",
    ".avif": "AVIF",
    ".heic": "HEIF",
    ".heif": "HEIF",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "PNG": {"compress_level": 3},
    "WEBP": {"quality": 95},
    "AVIF": {"quality": 90},
    "HEIF": {"quality": 80},
    "TIFF": {"compression": "tiff_deflate"},
}
OPAQUE_FORMATS = ("JPEG", "BMP")


@dataclass(frozen=True)
class Still:
    pixels: Rgb  # upright
    alpha: Array | None = None
    metadata: dict[str, Any] | None = None  # to save with it


def _format_of(path: Path) -> str | None:
    kind = FORMATS.get(path.suffix.lower())
    if kind == "HEIF":  # a plugin, which other pictures need not wait for
        import pillow_heif

        pillow_heif.register_heif_opener()
    return kind


def read_image(path: Path) -> Still:
    formats = sorted({*FORMATS.values()} - (set() if _format_of(path) == "HEIF" else {"HEIF"}))
    try:
        with Image.open(path, formats=formats) as image:
            check_size(*image.size)
            # A phone's JPEG (MPO) counts its depth and gain maps as frames.
            if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise InputError(f"this {image.format} has several frames; only GIFs may have")
            return _to_still(ImageOps.exif_transpose(image), with_exif=image.format != "TIFF")
    except Image.DecompressionBombError as error:
        raise InputError(f"past the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise InputError("not a picture that can be read: corrupt, or another format") from error
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (
        OSError,
        EOFError,
        SyntaxError,
        ValueError,
        TypeError,
        RuntimeError,
        ImageCms.PyCMSError,
    ) as error:
        raise InputError(f"corrupt picture: {one_line(error)}") from error


def _to_still(image: Image.Image, with_exif: bool) -> Still:
    metadata = {"dpi": image.info.get("dpi"), "icc_profile": image.info.get("icc_profile")}
    if with_exif and (exif := image.getexif()):  # a TIFF's tags describe its own layout
        metadata["exif"] = exif.tobytes()
    if image.mode in ("I", "F"):
        raise InputError("32-bit pictures have no fixed white: save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip it
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    alpha = np.asarray(image.convert("RGBA"))[..., 3] if image.has_transparency_data else None
    if image.mode in ("CMYK", "L", "LA") and (profile := metadata.pop("icc_profile")):
        source, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        opaque = image.convert(image.mode.removesuffix("A"))
        image = ImageCms.profileToProfile(opaque, source, srgb, outputMode="RGB") or image
    pixels = np.asarray(image.convert("RGBA" if image.mode == "P" else "RGB"))[..., :3]
    return Still(pixels, alpha, {name: value for name, value in metadata.items() if value})


def write_image(path: Path, still: Still) -> None:
    kind, pixels = str(_format_of(path)), still.pixels
    if still.alpha is not None and kind not in OPAQUE_FORMATS:
        pixels = np.dstack([pixels, still.alpha])
    elif still.alpha is not None and still.alpha.min() < 255:
        raise InputError(f"{kind} cannot hold this picture's transparency: write a .png")
    with atomic_output(path) as partial:
        options = SAVE_OPTIONS.get(kind, {}) | (still.metadata or {})
        try:
            Image.fromarray(pixels).save(partial, kind, **options)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{kind} cannot hold this picture: {one_line(error)}") from error


def write_unchanged(path: Path, still: Still, source: Path) -> None:
    """Copy the file where its format stays, so that it loses nothing to compression."""
    if FORMATS[path.suffix.lower()] != FORMATS.get(source.suffix.lower()):
        write_image(path, still)
        return
    with atomic_output(path) as partial:
        shutil.copyfile(source, partial)
