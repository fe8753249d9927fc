"""Chooses a video's encoder and pixel format: its own where that can be, or one that plays."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import av
from av.codec.codec import find_best_pix_fmt_of_list

from engine.errors import InputError
from engine.media.formats import CODECS, Y4M, Codec, VideoSettings, quantised
from engine.media.video.containers import DEMUXERS, codecs_of, reason, trial_output
from engine.media.video.encoding import Encoding, frame_rate, own_codec
from engine.media.video.frames import has_alpha, is_transparent, planar_format

FOR_PLAYING = "h264", "hevc", "vp8", "vp9", "av1"
QUANTISED = {"mpeg1video", "mpeg2video", "mpeg4", "msmpeg4v2", "msmpeg4v3", "wmv1", "wmv2"}
QUANTISED |= {"flv1", "h263", "mjpeg", "amv", "speedhq", "rv10", "rv20"}
PRORES_PROFILES = {"apco": "0", "apcs": "1", "apcn": "2", "apch": "3", "ap4h": "4", "ap4x": "5"}
H264_PROFILES = {"Baseline": "baseline", "Constrained Baseline": "baseline", "Main": "main"}


def choose_encoding(
    source: av.VideoStream, first: av.VideoFrame, container: Any, settings: VideoSettings
) -> Encoding:
    muxer = container.format.name
    refusals = [InputError(f"there is no encoder for {muxer} that keeps its quality: write a .mkv")]
    for name, codec, pix_fmt in _candidates(source, first, container, settings):
        options = settings.options_for(name, codec)
        if not settings.codec and name == own_codec(source):
            options = _with_own_profile(options, source, settings)
        if muxer == "avi":  # it cannot say when a reordered frame is shown
            options["bf"] = "0"
        encoding = Encoding(name, codec, options, pix_fmt)
        try:
            _check(encoding, source, first, muxer)
            return encoding
        except InputError as error:
            refusals.append(error)
    raise refusals[-1]


def _candidates(
    source: av.VideoStream, first: av.VideoFrame, container: Any, settings: VideoSettings
) -> Iterator[tuple[str, Codec, str]]:
    if name := settings.codec:
        yield name, CODECS[name], nearest_format(first, CODECS[name])
        return
    own, muxer = own_codec(source), container.format.name
    demuxers = source.container.format.name.split(",")
    is_deep, alpha = first.format.components[0].bits > 8, "a" * is_transparent(first)
    is_quicktime = source.container.metadata.get("major_brand") == "qt  "
    is_same_kind = DEMUXERS.get(muxer, muxer) in demuxers and not (is_quicktime and muxer == "mp4")
    # AVI and MPEG-TS take any codec, but few then play.
    travels = own == "h264" or (own in FOR_PLAYING and muxer not in ("avi", "mpegts"))
    codec = _codec(own) if muxer not in (Y4M, "gif") and (is_same_kind or travels) else None
    if codec and settings.suits(codec):
        if own == "h264" and first.format.is_rgb and is_same_kind:
            yield own, replace(codec, encoder="libx264rgb"), "rgb24"
        # PyAV's VP9 encoder has only 8 bits.
        elif not is_deep or av.VideoFormat(nearest_format(first, codec)).components[0].bits > 8:
            yield own, codec, nearest_format(first, codec)
    others = [(name, codec) for name in codecs_of(container).video if (codec := _codec(name))]
    others = [(name, codec) for name, codec in others if settings.suits(codec)] or others
    for name, codec in others:
        if name not in FOR_PLAYING:
            yield name, codec, nearest_format(first, codec)
        elif not (is_deep and name == "h264"):  # few devices play its deep profiles
            yield name, codec, f"yuv{alpha}420p{'10le' * (is_deep and not alpha)}"
    for name, codec in others[:1]:
        yield name, codec, nearest_format(first, codec)


def _codec(name: str) -> Codec | None:
    if name in CODECS:
        return CODECS[name]
    try:
        encoder = av.Codec(name, "w")
    except ValueError:
        return None
    if name in QUANTISED:
        return quantised(encoder.name)
    # The other lossy ones are museum pieces, whose default quality is poor.
    is_good = name in ("dvvideo", "dnxhd", "cfhd", "jpeg2000") or encoder.lossless
    return Codec(encoder.name) if is_good and not encoder.experimental else None


def _with_own_profile(
    options: dict[str, str], source: av.VideoStream, settings: VideoSettings
) -> dict[str, str]:
    name, profile, pixels = own_codec(source), source.profile or "", source.codec_context.pix_fmt
    if name == "prores" and source.codec_context.codec_tag in PRORES_PROFILES:
        return options | {"profile": PRORES_PROFILES[source.codec_context.codec_tag]}
    if name == "dnxhd" and profile.startswith("DNXHR"):
        return options | {"profile": profile.lower().replace(" ", "_")}
    if name == "dnxhd":
        return options | {"profile": "dnxhr_hqx" if "10" in str(pixels) else "dnxhr_hq"}
    if name == "ffv1":
        return options | {"level": "3"}  # the version for archives, with checksums
    if name == "h264" and profile in H264_PROFILES and settings.quality != 0:
        return options | {"profile": H264_PROFILES[profile]}
    # With less than full chroma, only a lossless stream needs this profile.
    if profile == "High 4:4:4 Predictive" and "420" in str(pixels) and settings.quality is None:
        return options | {"crf": "0"}
    return options


def _check(encoding: Encoding, source: av.VideoStream, first: av.VideoFrame, muxer: str) -> None:
    name = encoding.encoder.canonical_name
    if name != "gif" and is_transparent(first) and not _keeps_alpha(encoding, muxer):
        raise InputError("this video has transparency: write a .mov, a .mkv, a .webm or a .gif")
    with trial_output(muxer) as trial:
        try:
            track = trial.add_stream(encoding.codec.encoder, source.guessed_rate)
            track.time_base = time_base = 1 / frame_rate(source)
            encoding.open(source, first, time_base, track.codec_context)
            trial.start_encoding()
        except InputError:
            raise
        except (ValueError, av.FFmpegError) as error:
            cause = f": {reason(error)}" if isinstance(error, av.FFmpegError) else ""
            message = f"{muxer} cannot hold video from {encoding.codec.encoder}{cause}"
            raise InputError(message) from error


def _keeps_alpha(encoding: Encoding, muxer: str) -> bool:
    is_vpx = encoding.name in ("vp8", "vp9")  # whose alpha travels in Matroska's own blocks
    return has_alpha(av.VideoFormat(encoding.pix_fmt)) and (
        not is_vpx or muxer in ("matroska", "webm")
    )


def nearest_format(frame: av.VideoFrame, codec: Codec) -> str:
    """The source's own pixel format, or else the nearest that the encoder has."""
    encoder = av.Codec(codec.encoder, "w")
    name, offered = encoder.canonical_name, list(encoder.video_formats or ())
    if name == "gif":
        return "pal8"
    own = planar_format(frame.format)
    if name not in (*FOR_PLAYING, "wrapped_avframe") and not frame.format.has_palette:
        own = frame.format.name
    elif not own.startswith("yuv") and name in (*FOR_PLAYING, "wrapped_avframe"):
        own = "yuv420p10le" if frame.format.components[0].bits > 8 else "yuv420p"
        own = "yuva420p" if name.startswith("vp") and is_transparent(frame) else own
    if codec.encoder.endswith("nvenc") and re.fullmatch(r"yuva?420p\d+le", own):
        return "p010le"  # its planar formats of that depth are all 4:4:4
    if name in FOR_PLAYING:
        offered = [f for f in offered if f.name.startswith("yuv")]
        offered = [f for f in offered if name.startswith("vp") or not has_alpha(f)]
    if name in ("h264", "hevc") and (frame.width % 2 or frame.height % 2):
        offered = [f for f in offered if f.chroma_width(2) == f.chroma_height(2) == 2]
    best = find_best_pix_fmt_of_list(offered, own, has_alpha(av.VideoFormat(own)))[0]
    return best.name if best else own
