"""Reads a finished video back, and names what it has not kept of its source."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import av

from engine.errors import InputError
from engine.media.video.containers import reason
from engine.media.video.decoder import VideoReader
from engine.media.video.frames import has_alpha
from engine.media.video.side_data import side_data_names
from engine.media.video.tags import own_tags

UNSTATED = {"color_range": 0, "colorspace": 2, "color_primaries": 2, "color_trc": 2}
COLOUR_NAMES = "colour range", "colour matrix", "colour primaries", "transfer function"


class Description(NamedTuple):
    coding: dict[str, object]  # a change in one of these is named with both values
    parts: dict[str, object]  # one of these is kept or left out


def describe(reader: VideoReader, first: av.VideoFrame, tracks: list[Any]) -> Description:
    """`tracks` are those that both files have, in the same order."""
    video, pixels = reader.stream, first.format
    codec = video.codec_context.codec.canonical_name
    coding: dict[str, object] = {
        "codec": f"{codec} ({video.profile})" if video.profile else codec,
        "pixel format": pixels.name.replace("yuvj", "yuv"),
        "pixel shape": video.sample_aspect_ratio or 1,
    }
    parts: dict[str, object] = {f"its {name}": True for name in side_data_names(first)}
    for (tag, unstated), name in zip(UNSTATED.items(), COLOUR_NAMES, strict=True):
        if getattr(first, tag) != unstated and not (pixels.is_rgb and name in COLOUR_NAMES[:2]):
            parts[f"its {name}"] = getattr(first, tag)
    parts |= {"its interlacing": True} if first.interlaced_frame else {}
    parts |= {"its opaque alpha channel": True} if has_alpha(pixels) and codec != "gif" else {}
    titles = [chapter["metadata"].get("title") for chapter in reader.container.chapters()]
    parts |= {"its chapters": titles} if titles else {}
    for owner in reader.container, *tracks:
        where = f" of track {tracks.index(owner)}" if owner in tracks else ""
        for key, value in own_tags(owner).items():
            # Containers disagree on whether a timecode belongs to the file or to a track.
            name = (
                "its timecode" if key.lower() == "timecode" else f"the tag {key.lower()!r}{where}"
            )
            parts[name] = value
    return Description(coding, parts)


def differences(source: Description, path: Path, chosen: bool) -> Iterator[str]:
    """With `chosen`, the user asked for the codec, and need not be told of it."""
    try:
        with closing(VideoReader(path)) as reader:
            first = next(reader.frames())
            result = describe(reader, first, tagged_tracks(reader.container.streams))
    except (InputError, av.FFmpegError) as error:
        raise InputError(
            f"the output cannot be decoded, so give --codec: {reason(error)}"
        ) from error
    for name, old in source.coding.items():
        if (new := result.coding[name]) != old and not (chosen and name == "codec"):
            yield f"its {name} is {new}, not {old}"
    if lost := [name for name, value in source.parts.items() if result.parts.get(name) != value]:
        yield f"left out or changed: {', '.join(lost)}"


def tagged_tracks(tracks: Any) -> list[Any]:
    """Muxers keep these in their order, and put covers, attachments and data where they like."""
    cover = av.stream.Disposition.attached_pic
    kinds = "video", "audio", "subtitle"
    return [track for track in tracks if track.type in kinds and cover not in track.disposition]
