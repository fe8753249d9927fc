"""Chooses how a picture is compressed: as its input was, or to about the same size."""

from dataclasses import replace
from typing import Any

import numpy as np

from engine.media.images.codecs import codec_of
from engine.media.images.reading import TIMING
from engine.media.images.still import Header, PictureSettings, Raster
from engine.media.sizing import matching_level

LOSSY_FORMATS = {"JPEG": 95, "WEBP": 95, "AVIF": 90, "HEIF": 80}  # the quality, from another format
TILE, TILES, TRIALS = 128, 4, 3  # the sample on which qualities are tried has TILES² tiles


def coding_for(
    raster: Raster, source: Header, format_name: str, settings: PictureSettings
) -> dict[str, Any]:
    if format_name in LOSSY_FORMATS and (settings.quality or format_name != source.format):
        return {"quality": settings.quality or LOSSY_FORMATS[format_name]}
    if format_name != source.format:
        return {}
    coding = {key: value for key, value in source.coding.items() if key not in TIMING}
    codec = codec_of(format_name)
    if "quality" in coding or not hasattr(codec, "QUALITY"):
        return coding
    # These formats do not record their quality.
    sample, trial = _sample(raster), coding | {"thumbnails": (), "tiling": None}

    def size_at(quality: int) -> int:
        bare = replace(source, metadata={}, coding=trial | {"quality": quality})
        return len(codec.encode(sample, bare))

    size = source.coded_bytes * sample.values.size / raster.values.size
    return coding | {"quality": matching_level(size_at, size, codec.QUALITY, TRIALS)}


def _sample(raster: Raster) -> Raster:
    """Tiles from all over the picture, on the encoders' own grid of blocks."""

    def places(side: int) -> Any:
        if side <= TILE * (TILES + 1):
            return np.arange(side)
        starts = (np.arange(TILES) + 0.5) * side / TILES - TILE / 2
        return (starts.astype(int)[:, None] // 32 * 32 + np.arange(TILE)).ravel()

    width, height = raster.size
    return Raster(raster.values[np.ix_(places(height), places(width))], raster.mode)
