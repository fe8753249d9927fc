"""Opens video files, and says which of FFmpeg's muxers writes each kind."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer

from engine.errors import InputError, one_line
from engine.media.address import without_secrets
from engine.media.formats import CONTAINERS, QUICKTIME, Container

BUFFER_BYTES = 1 << 20
# FFmpeg also reads pictures, and draws text files, as video.
NOT_VIDEO = re.compile(r".*_pipe|image2.*|apng|ico|fits|alias_pix|tty|bin|xbin|adf|idf")
NOT_VIDEO_BRANDS = "crx ", "heic", "heix", "mif1", "msf1", "avif", "avis"
# These hold sound or a picture, though FFmpeg gives each a default video codec.
NOT_WRITTEN = "mp3", "flac", "aiff", "apng", "ico", "fits", "webp", "avif", "ffmetadata"
ENDINGS = {".m4v": "mp4", ".m4a": None, ".m4b": None, ".wma": None, ".ogg": None, ".vob": "vob"}
DEMUXERS = {**dict.fromkeys(QUICKTIME, "mov"), "vob": "mpeg", "ogv": "ogg"}  # where they differ


@contextmanager
def ffmpeg_errors() -> Iterator[None]:
    """FFmpeg's error codes say little. Its reason is in its log, which PyAV drops by default."""
    if av.logging.get_level() is None:
        av.logging.set_level(av.logging.PANIC)
    try:
        yield
    except BrokenPipeError as error:
        raise InputError("the program that reads the output has closed it") from error
    except av.FFmpegError as error:
        raise InputError(reason(error)) from error


def reason(error: Exception) -> str:
    logged = getattr(error, "log", None)
    words = map(without_secrets, logged[2].split()) if logged else ()
    return one_line(error) + (f" ({logged[1]}: {' '.join(words)})" if logged else "")


@contextmanager
def open_video(path: Path) -> Iterator[InputContainer]:
    """FFmpeg gets neither the name nor a protocol. So only the content counts, and a playlist
    cannot make it open another file or a URL.
    """
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    with (
        io.FileIO(descriptor) as file,
        av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container,
    ):
        yield container


@contextmanager
def trial_output(muxer: str) -> Iterator[OutputContainer]:
    """For seeing whether a header can be written, since muxers claim codecs that they refuse."""
    muxer = "mpegts" if muxer == "rtsp" else muxer  # which would connect to write its header
    trial = av.open(io.BytesIO(), "w", muxer, container_options={"strict": "unofficial"})
    try:
        yield trial
    finally:
        with suppress(av.FFmpegError):  # some will not end a file that has no frames
            trial.close()


def main_track(container: InputContainer) -> av.VideoStream | None:
    brand = container.metadata.get("major_brand")
    if NOT_VIDEO.fullmatch(container.format.name) or brand in NOT_VIDEO_BRANDS:
        return None
    return next((track for track in container.streams.video if not is_cover(track)), None)


def has_flag(container: Any, flag: Any) -> bool:
    return bool(container.format.flags & flag.value)


def is_cover(track: Any) -> bool:
    return av.stream.Disposition.attached_pic in track.disposition


def muxer_of_ending(path: Path) -> str | None:
    if (ending := path.suffix.lower()) in ENDINGS:
        return ENDINGS[ending]
    try:  # the file is not made until there is something to write
        with av.open(f"file:name{ending}", "w") as guess:
            writes_video = guess.default_video_codec != "none" and not guess.format.no_file
            muxer = guess.format.name
    except ValueError:
        return None
    return muxer if writes_video and muxer not in NOT_WRITTEN else None


def muxer_of_content(path: Path, claimed: str | None) -> str | None:
    """None if it is no video, and empty if FFmpeg cannot write its kind."""
    try:
        with open_video(path) as container:
            if not main_track(container):
                return None
            names, brand = container.format.name.split(","), container.metadata.get("major_brand")
    except av.FFmpegError:
        return None
    if brand == "qt  " and "mov" in names:
        return "mov"
    if claimed and DEMUXERS.get(claimed, claimed) in names:
        return claimed
    if "mov" in names:
        return "mp4" if brand else "mov"
    return next((name for name in names if av.ContainerFormat(name).is_output), "")


def codecs_of(container: Any) -> Container:
    defaults = container.default_video_codec, container.default_audio_codec
    video, audio = (None if name == "none" else name for name in defaults)
    return CONTAINERS.get(container.format.name) or Container((str(video),), audio)
