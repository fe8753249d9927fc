"""From a file to upright RGB at the file's own depth."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from engine.errors import InputError, one_line
from engine.media.images import heif, jpeg
from engine.media.images.header import read_header
from engine.media.images.modes import INK_FORMATS, channels_of
from engine.media.images.pillow import open_image
from engine.media.images.still import Header, Still, eight_bits, rescaled
from engine.support.arrays import MAX_PIXELS, Array, check_size

MAX_FILE_PIXELS = 4 * MAX_PIXELS  # over all its frames, which are held in memory
MULTI_FRAME_FORMATS = "PNG", "WEBP", "AVIF", "TIFF", "HEIF", "DCX", "FLI"
TIMING = "duration", "loop", "default_image", "background", "primary"
ORIENTATION = ExifTags.Base.Orientation
LIBRARY_ERRORS = (
    *(OSError, EOFError, SyntaxError, ValueError, TypeError, RuntimeError, LookupError),
    *(ZeroDivisionError, struct.error, ImageCms.PyCMSError),
)


def read_image(path: Path) -> Still:
    """The file's main picture."""
    with _opened(path) as (image, content):
        return _still(image, content)


def read_pages(path: Path) -> list[Still]:
    """Every frame of an animation, or every page. Their `coding` has their timing."""
    with _opened(path) as (image, content):
        pages, pixels = [], 0
        for number in range(count := page_count(image)):
            image.seek(number)
            if pixels + (count - number) * image.width * image.height > MAX_FILE_PIXELS:
                raise InputError(
                    f"its {count} frames are past the limit of {MAX_FILE_PIXELS // 10**6}"
                    " megapixels in all"
                )
            pixels += image.width * image.height
            pages.append(still := _still(image, content))
            still.header.coding |= {key: image.info[key] for key in TIMING if key in image.info}
            still.header.coded_bytes //= count
        return pages


def page_count(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1) if image.format in MULTI_FRAME_FORMATS else 1


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image, bytes]]:
    with path.open("rb") as file:
        try:
            check_size(*open_image(file).size)  # before all of it is read
            file.seek(0)
            content = jpeg.with_end_marker(file.read())
            with open_image(io.BytesIO(content)) as image:
                yield image, content
        except Image.DecompressionBombError as error:
            raise InputError(f"past the limit of {MAX_PIXELS // 10**6} megapixels") from error
        except UnidentifiedImageError as error:
            raise InputError("not a picture that can be read: corrupt, or another kind") from error
        except InputError:
            raise
        except LIBRARY_ERRORS as error:
            raise InputError(f"corrupt picture, or a kind not read: {one_line(error)}") from error


def _still(image: Image.Image, content: bytes) -> Still:
    check_size(*image.size)
    image.load()
    header = read_header(image, content)
    turn = _orientation(image)
    upright = ImageOps.exif_transpose(image) if turn > 1 else image
    values = channels_of(upright, header)
    if header.bits > 8 and values.dtype == np.uint8 and image.mode not in INK_FORMATS:
        values = _deeper(values, content, header, image.tell(), turn)
    if turn > 1:
        _mark_upright(header, upright, turn)
    colours, alpha = (
        (values[..., :-1], values[..., -1]) if values.shape[2] % 2 == 0 else (values, None)
    )
    pixels = colours if colours.shape[2] == 3 else colours.repeat(3, axis=2)
    return Still(pixels, alpha, header, upright.copy() if image.mode in INK_FORMATS else None)


def _orientation(image: Image.Image) -> int:
    try:
        turn = image.getexif().get(ORIENTATION)
    except (SyntaxError, struct.error):  # viewers ignore damaged EXIF too
        return 1
    return int(turn) if turn and turn in range(1, 9) else 1


def _deeper(shallow: Array, content: bytes, header: Header, page: int, turn: int) -> Array:
    """Pillow gives colour with 8 bits. If no more can be had, the loss is named on writing."""
    import cv2

    if header.format == "HEIF":
        deep = np.atleast_3d(heif.deep_values(content, page))
    elif page or (read := cv2.imdecode(np.frombuffer(content, np.uint8), -1)) is None:
        return shallow
    else:
        deep = np.atleast_3d(read)
        deep = deep[..., [2, 1, 0, 3][: deep.shape[2]]] if deep.shape[2] > 2 else deep
        if header.format == "AVIF":
            deep = rescaled(deep, header.bits, 16)
        deep = deep.swapaxes(0, 1) if turn > 4 else deep
        deep = deep[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
    if deep.shape[2] < 3 <= shallow.shape[2]:
        deep = deep[..., [0, 0, 0, 1][: deep.shape[2] + 2]]
    if deep.shape != shallow.shape or deep.dtype != np.uint16:
        return shallow
    agrees = cv2.absdiff(np.ascontiguousarray(eight_bits(deep)), shallow).mean() < 2
    return deep if agrees else shallow


def _mark_upright(header: Header, upright: Image.Image, turn: int) -> None:
    if exif := header.metadata.get("exif"):
        # In place where it has its usual form, since a maker's notes break when they are moved.
        layout = "<HHIH" if exif[6:8] == b"II" else ">HHIH"
        old, new = (struct.pack(layout, ORIENTATION, 3, 1, value) for value in (turn, 1))
        header.metadata["exif"] = exif.replace(old, new) if old in exif else upright.info["exif"]
    if "xmp" in header.metadata:
        header.metadata["xmp"] = upright.info["xmp"]
    if turn > 4 and (tables := header.coding.get("qtables")):
        turned = (np.reshape(table, (8, 8)).T for table in tables.values())
        header.coding["qtables"] = [table.ravel().tolist() for table in turned]
