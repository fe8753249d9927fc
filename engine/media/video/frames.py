"""PyAV frames as canvases, so that an edit is made on their own planes, at their own depth."""

import re
from functools import cache

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import ColorTrc, Interpolation

from engine.canvas import Canvas, Colours, Plane, stretch
from engine.errors import InputError, one_line
from engine.support.arrays import Array, check_size

# Without these, swscale takes a fast path that shifts every colour by a level or two.
ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
PLANAR = re.compile(r"(yuv[aj]?\d{3}p|gbra?p|gray)(\d+le)?")
# The signals that the networks are shown as black and as white. HDR's go far above a sheet of
# paper (ITU-R BT.2408), and teeth painted up there would glow.
SHOWN_SIGNALS: dict[int, tuple[float, float]] = {
    ColorTrc.SMPTE2084: (0.2, 0.58),
    ColorTrc.ARIB_STD_B67: (0.0, 0.75),
}


class FrameCanvas(Canvas):
    """Over a copy of the frame, which keeps its timing, its tags and its side data."""

    def __init__(self, source: av.VideoFrame, pixel_aspect: float) -> None:
        check_size(source.width, source.height)
        self._format = "bgra" if source.format.has_palette else source.format.name
        try:
            frame = self._frame = _planar_copy(source)
            colours = _colours(
                frame.format.name, frame.colorspace, frame.color_range, frame.color_trc
            )
        except av.FFmpegError as error:
            raise InputError(
                f"FFmpeg cannot convert {source.format.name} with the colour matrix"
                f" {source.colorspace}: {one_line(error)}"
            ) from error
        # Shown = the stored pixels made square, then turned.
        square = round(frame.width * pixel_aspect), frame.height
        turn = _turn(source)
        size = square if turn[0, 0] else square[::-1]
        turn[:2, 2] = np.maximum(-turn[:2, :2] @ (np.array(square) - 1), 0)
        unturn = np.linalg.inv(turn)
        planes = [
            Plane(pixels, stretch(square, (pixels.shape[1], pixels.shape[0])) @ unturn)
            for pixels in plane_arrays(frame)[:3]
        ]
        super().__init__(planes, size, colours)

    def result(self) -> av.VideoFrame:  # type: ignore[override]
        return convert(self._frame, self._format)


def convert(frame: av.VideoFrame, to: str) -> av.VideoFrame:
    if frame.format.name == to:
        return frame
    # swscale's full-chroma path garbles 16-bit packed RGB, which is accurate without it.
    is_deep_rgb = re.match("(rgb|bgr)a?(48|64)", to)
    return frame.reformat(
        format=to, interpolation=Interpolation.BILINEAR if is_deep_rgb else ACCURATE
    )


def plane_arrays(frame: av.VideoFrame) -> list[Array]:
    """Views of a planar frame's own memory."""
    kind = np.dtype(np.uint16 if frame.format.components[0].bits > 8 else np.uint8)
    return [
        np.ndarray((p.height, p.width), kind, p, strides=(p.line_size, kind.itemsize))  # type: ignore[arg-type]
        for p in frame.planes
    ]


def planar_format(own: av.VideoFormat) -> str:
    """The planar format that holds all that `own` does."""
    if PLANAR.fullmatch(own.name):
        return own.name
    alpha = "a" * (own.has_palette or any(component.is_alpha for component in own.components))
    depth = "16le" * (own.components[0].bits > 8)
    if own.is_rgb or own.has_palette:
        return f"gbr{alpha}p{depth}"
    chroma = {(2, 2): "420", (2, 4): "422"}.get((own.chroma_width(4), own.chroma_height(4)), "444")
    return f"yuv{alpha}{chroma}p{depth}"


def _planar_copy(source: av.VideoFrame) -> av.VideoFrame:
    if (frame := convert(source, planar_format(source.format))) is not source:
        return frame
    # A filter graph is PyAV's only way to a new frame with all of the old one's properties.
    graph = av.filter.Graph()
    graph.threads = 1
    inlet = graph.add(
        "buffer",
        f"video_size={source.width}x{source.height}:pix_fmt={source.format.name}:time_base=1/1"
        f":colorspace={source.colorspace}:range={source.color_range}",
    )
    graph.link_nodes(inlet, graph.add("copy"), graph.add("buffersink"))
    graph.vpush(source)
    frame = graph.vpull()
    if source.time_base:
        frame.time_base = source.time_base
    return frame


def display_matrix(frame: av.VideoFrame) -> list[int] | None:
    matrix = frame.side_data.get(SideData.DISPLAYMATRIX)
    return None if matrix is None else np.frombuffer(bytes(matrix), np.int32).tolist()


def _turn(frame: av.VideoFrame) -> Array:
    """The quarter turn or the mirroring with which the frame is shown."""
    turn = np.eye(3)
    if matrix := display_matrix(frame):
        a, b, _, c, d, *_ = matrix
        linear = [[a, 0], [0, d]] if abs(a) >= abs(b) else [[0, c], [b, 0]]
        if np.count_nonzero(linear) == 2:
            turn[:2, :2] = np.sign(linear)
    return turn


@cache
def _colours(name: str, matrix: int, colour_range: int, transfer: int) -> Colours:
    """The conversion is affine, so swscale's answer for a few colours gives the whole of it."""
    probe = av.VideoFrame(16, 16, name)
    probe.colorspace, probe.color_range = matrix, colour_range
    planes, middle = plane_arrays(probe)[:3], 1 << (probe.format.components[0].bits - 1)
    steps = np.vstack([np.eye(len(planes)), -np.eye(len(planes))])
    colours, signals = middle + middle * 3 // 8 * steps, []
    for colour in colours:
        for pixels, value in zip(planes, colour, strict=True):
            pixels[...] = value
        signals.append(convert(probe, "gbrpf32le").to_ndarray()[8, 8])
    black, white = SHOWN_SIGNALS.get(transfer, (0.0, 1.0))
    levels = 255 * (np.array(signals) - black) / (white - black)

    def fit(inputs: Array, outputs: Array) -> Array:
        return np.linalg.lstsq(np.column_stack([inputs, np.ones(len(inputs))]), outputs)[0].T

    to_rgb = fit(colours, levels)
    inverse = np.linalg.pinv(to_rgb[:, :-1])
    return Colours(to_rgb, np.column_stack([inverse, -inverse @ to_rgb[:, -1]]), 2 * middle - 1)
