import json
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from engine.video.frames import ACCURATE
from tests.helpers import noise, psnr, smile_readings, worst

SMILE = ("--domain", "smile", "--face-detector", "cascade")
MILLISECONDS = [100, 133, 200, 210, 400, 433]


@pytest.fixture(scope="module")
def frame(portrait):
    return cv2.resize(portrait, (256, 300), interpolation=cv2.INTER_AREA)


def write_clip(path, picture, times=MILLISECONDS, *, pix_fmt="yuv420p", coding=(1, 1), turn=0):
    """With two tracks of sound. `coding` is the matrix and the range."""
    with av.open(f"file:{path}", "w") as container:
        video = container.add_stream("libx264", 30, {"crf": "10"})
        video.height, video.width, _ = picture.shape
        video.pix_fmt, video.codec_context.time_base = pix_fmt, Fraction(1, 1000)
        video.codec_context.colorspace, video.codec_context.color_range = coding
        if turn:
            video.set_display_rotation(turn)
        sounds = [container.add_stream("aac", 8000, layout="mono") for _ in range(2)]
        for time in times:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))
            frame.colorspace, frame.color_range = coding
            frame = frame.reformat(format=pix_fmt, interpolation=ACCURATE)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for number, sound in enumerate(sounds, 1):
            wave = np.sin(number * np.arange(2048, dtype=np.float32))[None]
            samples = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 1600
            container.mux(sound.encode(samples) + sound.encode())


def frames_of(path):
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def rgb(frame):
    return frame.reformat(format="rgb24", interpolation=ACCURATE).to_ndarray()


def sound_of(path):
    with av.open(f"file:{path}") as container:
        packets = [packet for packet in container.demux(container.streams.audio) if packet.size]
        return sorted((p.stream.index, p.pts * p.time_base, bytes(p)) for p in packets)


@pytest.mark.parametrize("name", ["a:b %d é.mp4", "clip.mkv"])
def test_faces_smile_and_timing_and_sound_are_kept(cli, faces, frame, name):
    write_clip(name, frame)
    status, _, printed = cli(name, "--batch", 4, "--json", *SMILE)
    assert (status, json.loads(printed)["faces"]) == (0, 6)
    before, after = frames_of(name), frames_of(f"translated/{name}")
    assert [f.time for f in after] == [f.time for f in before]
    assert sound_of(f"translated/{name}") == sound_of(name) != []
    assert all(smile_readings(faces, rgb(f))[0] > 0.8 for f in after)


@pytest.mark.parametrize("turn", [90, 180, -90])
def test_a_phone_video_is_edited_upright(cli, faces, frame, turn):
    write_clip("in.mp4", np.rot90(frame, -turn // 90), turn=turn)
    assert cli("in.mp4", "-o", "out.mp4", *SMILE)[0] == 0
    result = frames_of("out.mp4")[0]
    assert result.rotation == frames_of("in.mp4")[0].rotation
    assert smile_readings(faces, np.rot90(rgb(result), turn // 90))[0] > 0.8


@pytest.mark.parametrize(
    ("pix_fmt", "coding"),
    [("yuv420p", (1, 1)), ("yuv420p", (6, 2)), ("yuv420p10le", (9, 1)), ("yuv444p", (1, 2))],
)
def test_colours_and_their_tags_are_kept(cli, frame, pix_fmt, coding):
    colours = np.uint8([[[200, 30, 30], [30, 200, 30], [30, 30, 200], [230, 230, 230]]])
    picture = np.vstack([frame, colours.repeat(64, axis=0).repeat(64, axis=1)])
    write_clip(
        "in.mkv", picture[:, : 255 if pix_fmt == "yuv444p" else 256], pix_fmt=pix_fmt, coding=coding
    )
    assert cli("in.mkv", "-o", "out.mkv", *SMILE)[0] == 0
    before, after = frames_of("in.mkv")[0], frames_of("out.mkv")[0]
    for tag in ("width", "height", "colorspace", "color_range", "color_trc"):
        assert getattr(after, tag) == getattr(before, tag)
    assert after.format.name == before.format.name
    assert worst(rgb(after), rgb(before)) > 40  # the smile
    assert worst(rgb(after)[332, 32::64], colours[0]) <= 3


@pytest.mark.parametrize("ending", ["gif", "mp4", "webm", "avi"])
def test_a_gif(cli, frame, ending):
    pictures = [Image.fromarray(np.roll(frame[:299], shift, axis=1)) for shift in range(3)]
    pictures[0].save("in.gif", save_all=True, append_images=pictures[1:], duration=[80, 80, 80])
    assert cli("in.gif", "-o", f"out.{ending}", *SMILE)[0] == 0
    before, after = frames_of("in.gif"), frames_of(f"out.{ending}")
    assert np.diff([f.time for f in after]) == pytest.approx([0.08, 0.08])
    assert psnr(rgb(after[2])[220:], rgb(before[2])[220:]) > 30


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_a_truncated_video_leaves_no_output(cli, name):
    write_clip(name, noise(64, 64, 3), range(0, 3000, 33))
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) * 9 // 10])
    status, errors, _ = cli(name, *SMILE)
    assert status == 1 and len(errors) == 1 and name in errors[0]
    assert not Path("translated").exists()


def test_sound_is_converted_where_it_cannot_be_copied(cli, frame):
    write_clip("in.mp4", frame)
    assert cli("in.mp4", "-o", "out.webm", *SMILE)[0] == 0
    assert "audio track 1 is converted to libopus" in cli.stderr
    for track in range(2):
        before, after = (loudness(name, track) for name in ("in.mp4", "out.webm"))
        assert after == pytest.approx(before, abs=0.02)


def loudness(path, track):
    """When the sound is loud on average, and for how long, in seconds."""
    with av.open(path) as container:
        parts = [(f.time, f.rate, f.to_ndarray()[0]) for f in container.decode(audio=track)]
    times = np.concatenate([time + np.arange(len(wave)) / rate for time, rate, wave in parts])
    power = np.concatenate([wave for *_, wave in parts]) ** 2
    return np.average(times, weights=power), power.sum() / parts[0][1]


def test_a_playlist_is_not_followed(cli, frame):
    write_clip("private.mp4", frame)
    Path("list.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    assert cli("list.mp4", *SMILE)[0] == 1
    assert not Path("translated").exists()


def test_real_clips(cli, faces, real_data):
    status, _, printed = cli(real_data / "videos" / "yes.mkv", "-o", "out.mkv", "--json", *SMILE)
    summary = json.loads(printed)
    assert status == 0 and summary["faces"] == summary["frames"] > 60
    readings = [max(smile_readings(faces, rgb(f)), default=0) for f in frames_of("out.mkv")[::8]]
    assert np.median(readings) > 0.8
