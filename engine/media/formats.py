"""Video containers and codecs, apart from PyAV so that photos need not import it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from engine.errors import UsageError
from engine.media.sizing import Scale

PIPE, Y4M = Path("-"), "yuv4mpegpipe"
QUICKTIME = "mov", "mp4", "3gp", "3g2", "f4v", "ismv"  # FFmpeg's muxers of that family


class Container(NamedTuple):
    """What a muxer is given where it cannot have the input's own codec."""

    video: tuple[str, ...]  # the first that keeps the depth, the alpha and the size is used
    audio: str | None = None
    subtitle: str | None = None


# The other muxers get FFmpeg's defaults.
CONTAINERS = {
    "mp4": Container(("h264", "hevc", "vp9", "av1"), "aac", "mov_text"),
    "mov": Container(("h264", "hevc", "prores"), "aac", "mov_text"),
    "3gp": Container(("h264",), "aac", "mov_text"),
    "matroska": Container(("h264", "hevc", "vp9"), "flac", "ass"),
    "webm": Container(("vp9", "av1"), "libopus", "webvtt"),
    "avi": Container(("h264",), "libmp3lame"),
    "flv": Container(("h264",), "aac"),
    "mpegts": Container(("h264", "hevc"), "aac"),
    "rtsp": Container(("h264", "hevc"), "aac"),
    "gif": Container(("gif",)),
    Y4M: Container(("raw",)),
}


@dataclass(frozen=True)
class Codec:
    encoder: str
    options: dict[str, str] = field(default_factory=dict)
    quality: tuple[str, ...] = ()  # the options that --quality sets
    scale: Scale | None = None  # the part of that setting's range that may be chosen unasked
    worst_quality: int = 51
    live: dict[str, str] = field(default_factory=dict)  # options that hold no frame back


def _nvenc(name: str) -> Codec:
    options = {"preset": "p4", "rc": "vbr", "cq": "19", "b": "0"}
    return Codec(name, options, ("cq",), live={"tune": "ull", "delay": "0", "bf": "0"})


def _crf(encoder: str, options: dict[str, str], scale: Scale, worst: int, **live: str) -> Codec:
    return Codec(encoder, options | {"crf": str(scale.usual)}, ("crf",), scale, worst, live)


def quantised(encoder: str) -> Codec:
    """MPEG-2 and its relatives."""
    return Codec(encoder, {"qmin": "3", "qmax": "3"}, ("qmin", "qmax"), Scale(3, 1, 12, -3), 31)


_VPX = {"b": "0", "deadline": "realtime", "cpu-used": "6"}
_X265 = {"preset": "veryfast", "x265-params": "log-level=error"}
CODECS = {
    "h264": _crf("libx264", {"preset": "veryfast"}, Scale(18, 8, 30, -6), 51, tune="zerolatency"),
    "hevc": _crf("libx265", _X265, Scale(20, 8, 32, -6), 51, tune="zerolatency"),
    "vp8": _crf("libvpx", _VPX | {"b": "1G"}, Scale(16, 4, 40, -14), 63, **{"lag-in-frames": "0"}),
    "vp9": _crf(
        "libvpx-vp9", _VPX | {"row-mt": "1"}, Scale(24, 6, 44, -14), 63, **{"lag-in-frames": "0"}
    ),
    "av1": _crf("libsvtav1", {"preset": "9"}, Scale(24, 6, 44, -14), 63),
    "prores": Codec("prores_ks"),
    "ffv1": Codec("ffv1"),
    **{name: _nvenc(name) for name in ("h264_nvenc", "hevc_nvenc", "av1_nvenc")},
    "gif": Codec("gif"),
    "raw": Codec("wrapped_avframe"),
}
# By muxer: each is grey, lossless and quick.
_LOSSLESS_H264 = "h264", CODECS["h264"], {"qp": "0", "preset": "ultrafast"}
MATTE_CODECS = {
    "matroska": ("ffv1", CODECS["ffv1"], {"level": "3"}),
    "mov": ("qtrle", Codec("qtrle"), {}),
    "mp4": _LOSSLESS_H264,
}


@dataclass(frozen=True)
class VideoSettings:
    codec: str | None = None
    quality: int | None = None
    preset: str | None = None
    nvdec: bool = False
    live: bool = False

    @property
    def follows_input(self) -> bool:
        return self.codec is None and self.quality is None

    def suits(self, codec: Codec) -> bool:
        """A quality is meant as a CRF."""
        return (self.quality is None or "crf" in codec.options) and (
            self.preset is None or "preset" in codec.options
        )

    def options_for(self, name: str, codec: Codec) -> dict[str, str]:
        options = codec.options | (codec.live if self.live else {})
        if self.quality is not None:
            if not codec.quality:
                raise UsageError(f"the codec {name} has no quality setting")
            if not 0 <= self.quality <= codec.worst_quality:
                raise UsageError(
                    f"the quality of {name} runs from 0 (best) to {codec.worst_quality}"
                )
            options |= dict.fromkeys(codec.quality, str(self.quality))
        if self.preset is not None:
            if "preset" not in options:
                raise UsageError(f"the codec {name} has no presets")
            options["preset"] = self.preset
        return options

    def check(self) -> None:
        """As far as that can be done before the inputs' codecs are known."""
        if self.codec:
            self.options_for(self.codec, CODECS[self.codec])
        elif self.quality is not None and not 0 <= self.quality <= CODECS["vp9"].worst_quality:
            raise UsageError("the quality runs from 0 (best) to 51, or to 63 for VP8, VP9 and AV1")
