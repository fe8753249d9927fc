"""What a file is, by its content, and what a name asks for, by its ending."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from engine.media.formats import PIPE, Y4M
from engine.media.images.pillow import WRITTEN, format_of_ending, open_image
from engine.media.images.reading import LIBRARY_ERRORS, page_count


class Kind(NamedTuple):
    is_video: bool
    format: str  # Pillow's name or FFmpeg's muxer; empty if the file's format cannot be written
    pages: int = 1


def kind_of_ending(path: Path) -> Kind | None:
    if path == PIPE:
        return Kind(True, Y4M)
    if (name := format_of_ending(path)) and name != "GIF":
        return _picture(name)
    if not path.suffix:
        return None
    from engine.media.video.containers import muxer_of_ending

    return Kind(True, muxer) if (muxer := muxer_of_ending(path)) else None


def kind_of_content(path: Path) -> Kind | None:
    """None for what is neither. A damaged file counts as what its ending says."""
    claimed = kind_of_ending(path)
    if not path.is_file():  # reading a pipe would use it up
        return claimed
    # Some formats have no signature, so the one that the ending names is asked first.
    readers = (_as_video, _as_picture) if claimed and claimed.is_video else (_as_picture, _as_video)
    for reader in readers:
        with suppress(*LIBRARY_ERRORS, Image.DecompressionBombError):
            if kind := reader(path, claimed):
                return kind
    return claimed


def _picture(name: str, pages: int = 1) -> Kind:
    name = "JPEG" if name == "MPO" else name
    return Kind(False, name if name in WRITTEN else "", pages)


def _as_picture(path: Path, claimed: Kind | None) -> Kind | None:
    with path.open("rb") as file, open_image(file) as image:
        # Most cameras' raw files are TIFFs, in which Pillow would find only a preview.
        if image.format == "GIF" or (image.format == "TIFF" and path.suffix and not claimed):
            return None
        with suppress(*LIBRARY_ERRORS):
            return _picture(str(image.format), page_count(image))
        return _picture(str(image.format), pages=0)  # reading them will name the fault


def _as_video(path: Path, claimed: Kind | None) -> Kind | None:
    from engine.media.video.containers import muxer_of_content

    muxer = muxer_of_content(path, claimed.format if claimed and claimed.is_video else None)
    return None if muxer is None else Kind(True, muxer)
