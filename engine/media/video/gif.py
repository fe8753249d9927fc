"""GIF's palettes, and its check for truncation, which FFmpeg lacks."""

from fractions import Fraction
from pathlib import Path

import av
import av.filter
import numpy as np
from PIL import Image

from engine.errors import InputError
from engine.media.video.frames import convert

TRAILER = b";"
WORSE_BY = 1.5  # grey levels of mean error, over that of the frame that the palette was made for


class Palettes:
    """The encoder's fixed palette would turn skin into bands. One of our own lasts as long as it
    fits, because the encoder then stores only the pixels that change.
    """

    def __init__(self, dither: bool) -> None:
        self._dither = "sierra2_4a" if dither else "none"
        self._palette: av.VideoFrame | None = None
        self._allowed_error = 0.0

    def applied(self, frame: av.VideoFrame) -> av.VideoFrame:
        frame = convert(frame, "bgra")
        if self._palette:
            result = _filtered("paletteuse", f"dither={self._dither}", frame, self._palette)
            if _error(result, frame) <= self._allowed_error:
                return result
        self._palette = _filtered("palettegen", None, frame)
        result = _filtered("paletteuse", f"dither={self._dither}", frame, self._palette)
        self._allowed_error = _error(result, frame) + WORSE_BY
        return result


def check_whole(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(-1, 2)
        if file.read() == TRAILER:
            return
        try:  # some programs leave out only the trailer
            image = Image.open(file, formats=["GIF"])
            image.seek(image.n_frames - 1)  # type: ignore[attr-defined]
            image.load()
        except (OSError, EOFError, IndexError, ValueError) as error:
            raise InputError("truncated video: it ends within a frame") from error


def _filtered(name: str, settings: str | None, *frames: av.VideoFrame) -> av.VideoFrame:
    graph = av.filter.Graph()
    graph.link_nodes(node := graph.add(name, settings), graph.add("buffersink"))
    inlets = [graph.add_buffer(f, time_base=Fraction(1, 100)) for f in frames]  # type: ignore[arg-type]
    for number, inlet in enumerate(inlets):
        inlet.link_to(node, 0, number)
    graph.configure()
    for inlet, frame in zip(inlets, frames, strict=True):
        frame.pts = 0
        inlet.push(frame)
        inlet.push(None)
    return graph.vpull()


def _error(result: av.VideoFrame, frame: av.VideoFrame) -> float:
    new, old = (convert(f, "bgra").to_ndarray()[::4, ::4] for f in (result, frame))
    return float(np.abs(new.astype(np.int16) - old)[..., :3].mean())
