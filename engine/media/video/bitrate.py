"""Tries a few frames, to find the quality at which a video keeps about its size."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import av

from engine.media.sizing import matching_level
from engine.media.video.containers import main_track, open_video
from engine.media.video.decoder import decoder_of
from engine.media.video.encoding import Encoding, frame_rate
from engine.media.video.frames import convert

SAMPLE_PIXELS, MIN_FRAMES, MAX_FRAMES = 32_000_000, 8, 48
TRIALS = 2
LEAST_SHARE = 0.65  # the usual CRF already looks lossless, and more bytes take longer to encode


def at_own_size(encoding: Encoding, path: Path) -> Encoding:
    """`encoding` has the codec of the video at `path`."""
    if not encoding.codec.scale or encoding.options.get("crf") == "0":
        return encoding
    # The real pass will name any damage, with its place.
    with suppress(av.FFmpegError), open_video(path) as container:
        track = main_track(container)
        assert track
        frames, size = _sample(container, track)
        time_base = 1 / frame_rate(track)

        def size_at(level: int) -> int:
            context = encoding.at_quality(level).open(track, frames[0], time_base)
            packets = []
            for number, frame in enumerate(frames):
                frame.pts, frame.time_base = number, time_base
                frame.pict_type = av.video.frame.PictureType.NONE
                packets += context.encode(convert(frame, encoding.pix_fmt))
            return sum(packet.size for packet in packets + context.encode(None))

        if frames:
            level = matching_level(size_at, size, encoding.codec.scale, TRIALS, LEAST_SHARE)
            return encoding.at_quality(level)
    return encoding


def _sample(container: Any, track: av.VideoStream) -> tuple[list[av.VideoFrame], int]:
    """Frames and their bytes, from the middle, since a video often starts with black or a title."""
    count = min(
        max(
            SAMPLE_PIXELS // max(1, track.codec_context.width * track.codec_context.height),
            MIN_FRAMES,
        ),
        MAX_FRAMES,
    )
    if (container.duration or 0) / av.time_base * (track.guessed_rate or 0) > 4 * count:
        container.seek((container.start_time or 0) + container.duration // 2)
    packets: list[Any] = []
    for packet in container.demux(track):
        if packet.size and (packets or packet.is_keyframe):
            packets.append(packet)
        if len(packets) == count:
            break
    decoder = decoder_of(track)
    decoder.thread_type = "AUTO"
    frames = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
    return frames, sum(packet.size for packet in packets)
