"""Picture files: the pixels are edited, and all else is carried over or named."""

from engine.media.images.pillow import format_of_ending
from engine.media.images.reading import read_image, read_pages
from engine.media.images.still import PictureSettings, Still, eight_bits
from engine.media.images.writing import write_image, write_pages

__all__ = [
    "PictureSettings",
    "Still",
    "eight_bits",
    "format_of_ending",
    "read_image",
    "read_pages",
    "write_image",
    "write_pages",
]
