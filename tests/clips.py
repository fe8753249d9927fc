"""Small videos for the tests, written and read with PyAV."""

import json
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from engine.media.video.frames import ACCURATE

SMILE = ("--domain", "smile", "--face-detector", "cascade")
MILLISECONDS = [100, 133, 200, 210, 400, 433]
MILLISECOND = Fraction(1, 1000)

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")


def ffmpeg(*arguments):
    command = ["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def ffprobe(path, *options):
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_format", "-show_streams"]
    return json.loads(subprocess.check_output([*command, "-count_frames", *options, path]))


def smiled(cli, name, *options):
    """The file's entry in --json. What it names is on stderr too."""
    status, _, printed = cli(name, "--json", "--overwrite", *options, *SMILE)
    (result,) = json.loads(printed)["results"]
    assert (status, result["error"]) == (0, None)
    assert all(f"{name}: {note}" in cli.stderr for note in result["notes"])
    assert result["faces"] == result["frames"] > 0
    return result


def as_frame(picture, pix_fmt="yuv420p", coding=(1, 1)):
    """`coding` is the matrix and the range."""
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))
    if not av.VideoFormat(pix_fmt).is_rgb:
        frame.colorspace, frame.color_range = coding
    return frame.reformat(format=pix_fmt, interpolation=ACCURATE)


def write_clip(
    path, picture, times=MILLISECONDS, *, pix_fmt="yuv420p", coding=(1, 1), setup=None, crf=10
):
    """With two tracks of sound, which start late. `setup` may change the video stream."""
    with av.open(f"file:{path}", "w") as container:
        video = container.add_stream("libx264", 30, {"crf": str(crf), "preset": "veryfast"})
        video.cctx.height, video.cctx.width, _ = picture.shape
        video.cctx.pix_fmt, video.codec_context.time_base = pix_fmt, MILLISECOND
        video.codec_context.colorspace, video.codec_context.color_range = coding
        if setup:
            setup(video)
        sounds = [container.add_stream("aac", 8000, layout="mono") for _ in range(2)]
        frame = as_frame(picture, pix_fmt, coding)
        for time in times:
            frame.pts, frame.time_base = time, MILLISECOND
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for number, sound in enumerate(sounds, 1):
            wave = np.sin(0.5 * number * np.arange(2048, dtype=np.float32))[None] / 2
            samples = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 1600
            container.mux(sound.encode(samples) + sound.encode())


def frames_of(path):
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def rgb(frame):
    return frame.reformat(format="rgb24", interpolation=ACCURATE).to_ndarray()


def packets_of(path, kind):
    with av.open(f"file:{path}") as container:
        packets = [p for p in container.demux() if p.size and p.stream.type == kind]
        return sorted((p.stream.index, p.pts * p.time_base, bytes(p)) for p in packets)
