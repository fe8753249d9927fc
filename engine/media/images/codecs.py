"""Each format's module. It has `describe` and `encode`, and `QUALITY` if that must be searched."""

from typing import Any

from engine.media.images import avif, heif, jpeg, other, png, tiff, webp

MODULES = {"JPEG": jpeg, "MPO": jpeg, "PNG": png, "TIFF": tiff, "HEIF": heif}
MODULES |= {"AVIF": avif, "WEBP": webp}


def codec_of(format_name: str | None) -> Any:
    return MODULES.get(format_name or "", other)
