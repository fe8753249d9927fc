"""Video formats and codecs, apart from PyAV so that photos need not import it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from engine.errors import UsageError

PIPE, Y4M = Path("-"), "yuv4mpegpipe"
DEMUXERS = "mov,matroska,avi,gif,mpegts"


class Container(NamedTuple):
    muxer: str
    codec: str  # by default
    # For sound and subtitles that it cannot hold as they are; None where it has no such tracks.
    audio: str | None = None
    subtitle: str | None = None


VIDEO_FORMATS = {
    ".mp4": Container("mp4", "h264", "aac", "mov_text"),
    ".m4v": Container("mp4", "h264", "aac", "mov_text"),
    ".mov": Container("mov", "h264", "aac", "mov_text"),
    ".mkv": Container("matroska", "h264", "flac", "ass"),
    ".webm": Container("webm", "vp9", "libopus", "webvtt"),
    ".avi": Container("avi", "h264", "libmp3lame"),
    ".ts": Container("mpegts", "h264", "aac"),
    ".mts": Container("mpegts", "h264", "aac"),
    ".m2ts": Container("mpegts", "h264", "aac"),
    ".gif": Container("gif", "gif"),
    ".y4m": Container(Y4M, "raw"),
}


@dataclass(frozen=True)
class Codec:
    encoder: str
    options: dict[str, str] = field(default_factory=dict)
    quality: str | None = None  # the option that --quality sets
    worst_quality: int = 51
    live: dict[str, str] = field(default_factory=dict)  # options that hold no frame back


def _nvenc(name: str) -> Codec:
    options = {"preset": "p4", "rc": "vbr", "cq": "19", "b": "0"}
    return Codec(name, options, "cq", live={"tune": "ull", "delay": "0", "bf": "0"})


_VP9 = {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
_X265 = {"preset": "veryfast", "crf": "20", "x265-params": "log-level=error"}
CODECS = {
    "h264": Codec(
        "libx264", {"preset": "veryfast", "crf": "18"}, "crf", live={"tune": "zerolatency"}
    ),
    "hevc": Codec("libx265", _X265, "crf", live={"tune": "zerolatency"}),
    "vp9": Codec("libvpx-vp9", _VP9, "crf", 63, live={"lag-in-frames": "0"}),
    "av1": Codec("libsvtav1", {"preset": "9", "crf": "24"}, "crf", 63),
    "prores": Codec("prores_ks"),
    "ffv1": Codec("ffv1"),
    **{name: _nvenc(name) for name in ("h264_nvenc", "hevc_nvenc", "av1_nvenc")},
    "gif": Codec("gif"),
    "raw": Codec("wrapped_avframe"),
}


def container_for(path: Path) -> Container:
    return VIDEO_FORMATS[".y4m" if path == PIPE else path.suffix.lower()]


@dataclass(frozen=True)
class VideoSettings:
    codec: str | None = None
    quality: int | None = None
    preset: str | None = None
    nvdec: bool = False
    live: bool = False

    def encoder_for(self, path: Path) -> tuple[str, dict[str, str]]:
        """FFmpeg's name for the encoder that writes `path`, and its options."""
        name = self.codec or container_for(path).codec
        codec = CODECS[name]
        options = codec.options | (codec.live if self.live else {})
        if self.quality is not None:
            if codec.quality is None:
                raise UsageError(f"the codec {name} has no quality setting")
            if not 0 <= self.quality <= codec.worst_quality:
                raise UsageError(
                    f"the quality of {name} runs from 0 (best) to {codec.worst_quality}"
                )
            options[codec.quality] = str(self.quality)
        if self.preset is not None:
            if "preset" not in options:
                raise UsageError(f"the codec {name} has no presets")
            options["preset"] = self.preset
        return codec.encoder, options
