"""An encoder with its settings, and how it is opened for a source's frames."""

import os
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import av

from engine.errors import InputError
from engine.media.formats import CODECS, Codec
from engine.media.video.containers import reason
from engine.media.video.side_data import with_hdr10

BT601, LIMITED_RANGE = 6, 1


@dataclass(frozen=True)
class Encoding:
    name: str
    codec: Codec
    options: dict[str, str]
    pix_fmt: str

    @property
    def encoder(self) -> av.Codec:
        return av.Codec(self.codec.encoder, "w")

    @property
    def counts_frames(self) -> bool:
        """The older encoders take only whole frames, at one rate, as their times."""
        return self.name not in CODECS

    def at_quality(self, level: int) -> "Encoding":
        return replace(self, options=self.options | dict.fromkeys(self.codec.quality, str(level)))

    def colour_coding(self, frame: av.VideoFrame) -> tuple[int, int]:
        """The matrix and range to encode with: the source's, or BT.601 limited if it was RGB."""
        was_rgb = frame.format.is_rgb or frame.format.has_palette
        if was_rgb and not av.VideoFormat(self.pix_fmt).is_rgb:
            return BT601, LIMITED_RANGE
        return frame.colorspace, frame.color_range

    def open(
        self, source: av.VideoStream, frame: av.VideoFrame, time_base: Fraction, context: Any = None
    ) -> av.VideoCodecContext:
        os.environ.setdefault("SVT_LOG", "1")  # it has no option for silence
        context = context or av.CodecContext.create(self.encoder, "w")
        context.options = with_hdr10(dict(self.options), self.codec.encoder, frame)
        context.width, context.height, context.pix_fmt = frame.width, frame.height, self.pix_fmt
        context.framerate = rate = frame_rate(source)
        context.time_base = 1 / rate if self.counts_frames else time_base
        context.thread_type, context.bit_rate = "AUTO", 0
        if source.sample_aspect_ratio:
            context.sample_aspect_ratio = source.sample_aspect_ratio
        context.field_order = source.codec_context.field_order
        if frame.interlaced_frame:
            context.options["flags"] = "+ildct"
        if not frame.format.is_rgb:
            context.chroma_sample_location = frame.chroma_location
        context.color_primaries, context.color_trc = frame.color_primaries, frame.color_trc
        context.colorspace, context.color_range = self.colour_coding(frame)
        try:
            context.open()
        except av.FFmpegError as error:
            settings = ", ".join(f"{name} {value}" for name, value in self.options.items())
            needs = " (it needs an NVIDIA GPU and driver)" * self.name.endswith("nvenc")
            raise InputError(
                f"{context.name} cannot encode {frame.width}×{frame.height} {self.pix_fmt}"
                f" with {settings or 'its defaults'}{needs}: {reason(error)}"
            ) from error
        return context


def own_codec(source: av.VideoStream) -> str:
    return source.codec_context.codec.canonical_name


def frame_rate(source: av.VideoStream) -> Any:
    return source.guessed_rate or Fraction(24)
