"""PyAV frames as pictures, so that an edit is made on their own planes, at their own depth."""

import re
from functools import cache, lru_cache

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import ColorTrc, Interpolation

from engine.errors import InputError, one_line
from engine.pixels.colours import Colours
from engine.pixels.geometry import Size, stretch
from engine.pixels.picture import Picture, Plane
from engine.support.arrays import Array, check_size

# Without these, swscale takes a fast path that shifts every colour by a level or two.
ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
PLANAR = re.compile(r"(yuv[aj]?\d{3}p|gbra?p|gray)(\d+le)?")
# Those with interleaved chroma: the planar format with the same values, and the unused low bits.
SEMI_PLANAR = {"nv12": ("yuv420p", 0), "p010le": ("yuv420p10le", 6)}
TRANSFERS: dict[int, str] = {ColorTrc.SMPTE2084: "pq", ColorTrc.ARIB_STD_B67: "hlg"}


def frame_picture(source: av.VideoFrame, pixel_aspect: float) -> Picture:
    """Over a copy of the frame, which keeps its timing, its tags and its side data."""
    check_size(source.width, source.height)
    own = "bgra" if source.format.has_palette else source.format.name
    try:
        frame = _editable_copy(source)
        name, transfer = frame.format.name, TRANSFERS.get(frame.color_trc, "sdr")
        planar, spare_bits = SEMI_PLANAR.get(name, (name, 0))
        colours = _colours(planar, frame.colorspace, frame.color_range, transfer, spare_bits)
    except av.FFmpegError as error:
        raise InputError(
            f"FFmpeg cannot convert {source.format.name} with the colour matrix"
            f" {source.colorspace}: {one_line(error)}"
        ) from error
    arrays = [np.atleast_3d(pixels) for pixels in plane_arrays(frame)[:3]]
    square, turn = (round(frame.width * pixel_aspect), frame.height), _turn(source)
    planes = [Plane(a, _to_plane(square, turn, (a.shape[1], a.shape[0]))) for a in arrays]
    return Picture(
        planes, square if turn[0] else square[::-1], colours, lambda: convert(frame, own)
    )


def convert(frame: av.VideoFrame, to: str) -> av.VideoFrame:
    if frame.format.name == to:
        return frame
    # swscale's full-chroma path garbles 16-bit packed RGB, which is accurate without it.
    is_deep_rgb = re.match("(rgb|bgr)a?(48|64)", to)
    return frame.reformat(
        format=to, interpolation=Interpolation.BILINEAR if is_deep_rgb else ACCURATE
    )


def plane_arrays(frame: av.VideoFrame) -> list[Array]:
    """Views of a frame's own memory. Interleaved chroma has a third axis."""
    kind = np.dtype(np.uint16 if frame.format.components[0].bits > 8 else np.uint8)
    arrays = []
    for index, plane in enumerate(frame.planes):
        shape, strides = [plane.height, plane.width], [plane.line_size, kind.itemsize]
        if index and frame.format.name in SEMI_PLANAR:
            shape, strides = [*shape, 2], [plane.line_size, 2 * kind.itemsize, kind.itemsize]
        arrays.append(np.ndarray(shape, kind, plane, strides=strides))  # type: ignore[arg-type]
    return arrays


def has_alpha(pixels: av.VideoFormat) -> bool:
    return any(component.is_alpha for component in pixels.components)


def is_transparent(frame: av.VideoFrame) -> bool:
    if not has_alpha(frame.format):
        return False
    planar = convert(frame, planar_format(frame.format))
    return bool(plane_arrays(planar)[-1].min() < (1 << planar.format.components[0].bits) - 1)


def planar_format(own: av.VideoFormat) -> str:
    """The planar format that holds all that `own` does."""
    if PLANAR.fullmatch(own.name):
        return own.name
    if own.name in SEMI_PLANAR:
        return SEMI_PLANAR[own.name][0]
    alpha = "a" * (own.has_palette or has_alpha(own))
    depth = "16le" * (own.components[0].bits > 8)
    if own.is_rgb or own.has_palette:
        return f"gbr{alpha}p{depth}"
    chroma = {(2, 2): "420", (2, 4): "422"}.get((own.chroma_width(4), own.chroma_height(4)), "444")
    return f"yuv{alpha}{chroma}p{depth}"


def _editable_copy(source: av.VideoFrame) -> av.VideoFrame:
    if source.format.name not in SEMI_PLANAR and not PLANAR.fullmatch(source.format.name):
        return convert(source, planar_format(source.format))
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


def _turn(frame: av.VideoFrame) -> tuple[int, ...]:
    """The quarter turn or the mirroring with which the frame is shown, as a 2×2 matrix."""
    if matrix := display_matrix(frame):
        a, b, _, c, d, *_ = np.sign(matrix).tolist()
        turn = (a, 0, 0, d) if abs(matrix[0]) >= abs(matrix[1]) else (0, c, b, 0)
        if turn.count(0) == 2:
            return turn
    return 1, 0, 0, 1


@lru_cache
def _to_plane(square: Size, turn: tuple[int, ...], size: Size) -> Array:
    """A frame is shown with its pixels made `square`, and then turned."""
    showing = np.eye(3)
    showing[:2, :2] = np.reshape(turn, (2, 2))
    showing[:2, 2] = np.maximum(-showing[:2, :2] @ (np.array(square) - 1), 0)
    return stretch(square, size) @ np.linalg.inv(showing)


@cache
def _colours(name: str, matrix: int, colour_range: int, transfer: str, spare_bits: int) -> Colours:
    """The conversion is affine, so swscale's answer for a few colours gives the whole of it."""
    probe = av.VideoFrame(16, 16, name)
    probe.colorspace, probe.color_range = matrix, colour_range
    planes, bits = plane_arrays(probe)[:3], probe.format.components[0].bits
    middle = 1 << (bits - 1)
    steps = np.vstack([np.eye(len(planes)), -np.eye(len(planes))])
    colours, signals = middle + middle * 3 // 8 * steps, []
    for colour in colours:
        for pixels, value in zip(planes, colour, strict=True):
            pixels[...] = value
        signals.append(convert(probe, "gbrpf32le").to_ndarray()[8, 8])
    to_signal = np.linalg.lstsq(np.column_stack([colours, np.ones(len(colours))]), signals)[0].T
    return Colours(to_signal, bits, transfer, spare_bits)
