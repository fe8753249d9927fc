import io
import json
import signal
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from engine.bundle import SAMPLE
from engine.cli.plan import make_plan
from engine.cli.progress import count_frames
from engine.media.video.frames import display_matrix, plane_arrays
from tests.clips import MILLISECOND, SMILE, as_frame, frames_of, packets_of, rgb, write_clip
from tests.helpers import noise, psnr, smile_readings, worst

pytestmark = pytest.mark.usefixtures("warm")

BARS = 191 * np.uint8([[[r, g, b] for r in (0, 1) for g in (0, 1) for b in (0, 1)]])


@pytest.mark.parametrize("name", ["a:b %d é.mp4", "clip.mkv"])
def test_faces_smile_and_timing_and_sound_are_kept(cli, faces, frame, name):
    write_clip(name, frame)
    status, _, printed = cli(name, "--batch", 4, "--json", *SMILE)
    assert (status, json.loads(printed)["faces"]) == (0, 6)
    before, after = frames_of(name), frames_of(f"translated/{name}")
    assert [f.time for f in after] == [f.time for f in before]
    assert packets_of(f"translated/{name}", "audio") == packets_of(name, "audio") != []
    assert all(smile_readings(faces, rgb(f))[0] > 0.8 for f in after)


@pytest.mark.parametrize(("turn", "mirror"), [(90, 0), (180, 0), (-90, 0), (0, 1), (90, 1)])
def test_a_phone_video_is_edited_upright(cli, faces, frame, turn, mirror):
    def setup(video):
        video.set_display_rotation(turn, hflip=bool(mirror))

    step = -1 if mirror else 1
    write_clip("in.mp4", np.rot90(frame[:, ::step], -turn // 90), setup=setup)
    assert cli("in.mp4", "-o", "out.mp4", *SMILE)[0] == 0
    result = frames_of("out.mp4")[0]
    assert display_matrix(result) == display_matrix(frames_of("in.mp4")[0]) is not None
    pair = frames_of("in.mp4")[0], result
    source, shown = (np.rot90(rgb(one), turn // 90)[:, ::step] for one in pair)
    (smiling,) = faces.stream([source], domain="smile")
    assert psnr(shown, smiling) > psnr(source, smiling) + 5


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.mkv", "h264"), ("a.webm", "vp9"), ("a.y4m", "raw")]
)
def test_pixels_that_are_not_square(cli, faces, frame, name, codec):
    def setup(video):
        video.codec_context.sample_aspect_ratio = Fraction(2)

    write_clip("in.mp4", cv2.resize(frame, (128, 300), interpolation=cv2.INTER_AREA), setup=setup)
    assert (
        json.loads(cli("in.mp4", "-o", name, "--codec", codec, "--json", *SMILE)[2])["faces"] == 6
    )
    with av.open(name) as container:
        assert container.streams.video[0].sample_aspect_ratio == 2
    shown = cv2.resize(rgb(frames_of(name)[0]), (256, 300))
    assert smile_readings(faces, shown)[0] > 0.8


@pytest.mark.parametrize(("width", "height"), [(321, 241), (8, 8), (3840, 2160)])
def test_any_size_comes_out_as_it_went_in(cli, frame, width, height):
    picture = np.zeros((height, width, 3), np.uint8)
    scale = max(1, height // 600)
    face = frame.repeat(scale, axis=0).repeat(scale, axis=1)[:height, :width]
    picture[: face.shape[0], : face.shape[1]] = face
    write_clip("in.mkv", picture, [0, 33], pix_fmt="yuv444p" if width % 2 else "yuv420p")
    status, _, printed = cli("in.mkv", "-o", "out.mp4", "--json", *SMILE)
    assert (status, json.loads(printed)["faces"]) == (0, 2 if width > 8 else 0)
    assert [(f.width, f.height) for f in frames_of("out.mp4")] == [(width, height)] * 2


@pytest.mark.parametrize("ending", ["mkv", "mp4", "webm", "ts", "gif"])
def test_a_size_that_changes_mid_stream(cli, frame, ending):
    with open("in.ts", "wb") as joined:  # noqa: PTH123
        for number, picture in enumerate([frame, frame[:240, :224], frame]):
            with av.open(part := io.BytesIO(), "w", "mpegts") as container:
                video = container.add_stream(
                    "libx264", 25, width=picture.shape[1], height=len(picture)
                )
                for index in range(5):
                    coded = as_frame(picture)
                    coded.pts, coded.time_base = 25 + 5 * number + index, Fraction(1, 25)
                    container.mux(video.encode(coded))
                container.mux(video.encode())
            joined.write(part.getvalue())
    status, errors, printed = cli("in.ts", "-o", f"out.{ending}", "--json", *SMILE)
    if ending == "gif":
        assert status == 1 and "the size changes from 256×300 to 224×240" in errors[0]
        return
    assert (status, json.loads(printed)["faces"]) == (0, 15)
    before, after = (
        [(f.width, f.height, f.time) for f in frames_of(n)] for n in ("in.ts", f"out.{ending}")
    )
    np.testing.assert_allclose(after, before, atol=1e-3)


@pytest.mark.parametrize("coding", [(1, 1), (1, 2), (6, 1), (6, 2)])
def test_colour_bars_come_back_at_strength_0(cli, coding):
    write_clip("in.mp4", BARS.repeat(32, axis=0).repeat(32, axis=1), coding=coding)
    assert cli("in.mp4", "-o", "out.mp4", "--strength", 0, "--codec", "h264", *SMILE)[0] == 0
    result = frames_of("out.mp4")[0]
    assert (result.colorspace, result.color_range) == coding
    assert worst(rgb(result)[16, 16::32], BARS[0]) <= 3


@pytest.mark.parametrize(("transfer", "white"), [(16, 0.58), (18, 0.75)], ids=["PQ", "HLG"])
def test_hdr_keeps_its_tags_and_its_ten_bits_and_does_not_glow(cli, frame, transfer, white):
    def setup(video):
        video.codec_context.color_trc, video.codec_context.color_primaries = transfer, 9

    dim = np.interp(frame, (0, 255), (255 * 0.2 * (transfer == 16), 255 * white)).astype(np.uint8)
    write_clip("in.mkv", dim, pix_fmt="yuv420p10le", coding=(9, 1), setup=setup)
    assert cli("in.mkv", "-o", "out.mkv", "--codec", "ffv1", *SMILE)[0] == 0
    assert cli("in.mkv", "-o", "out.mp4", *SMILE)[0] == 0
    before, after, lossy = (frames_of(name)[0] for name in ("in.mkv", "out.mkv", "out.mp4"))
    for result in (after, lossy):
        tags = result.format.name, result.color_trc, result.color_primaries, result.colorspace
        assert tags == ("yuv420p10le", transfer, 9, 9)
    for old, new in zip(plane_arrays(before), plane_arrays(after), strict=True):
        below_the_face = slice(len(old) * 4 // 5, None)
        assert (old[below_the_face] % 4).any() and (old != new).any()
        np.testing.assert_array_equal(new[below_the_face], old[below_the_face])
    mouth = np.s_[120:160, 110:150]
    assert worst(rgb(after)[mouth], rgb(before)[mouth]) > 20
    assert rgb(after)[mouth].max() <= 255 * white + 8


def with_subtitles_and_chapters(source, path):
    Path("lines.srt").write_text("1\n00:00:00,150 --> 00:00:00,400\nÉté 写真\n\n", "utf-8")
    with av.open(source) as clip, av.open("lines.srt") as lines, av.open(path, "w") as container:
        tracks = [*clip.streams, *lines.streams]
        copies = {track: container.add_stream_from_template(track, opaque=True) for track in tracks}
        copies[tracks[-1]].metadata["language"] = "fra"
        chapter = {"id": 1, "start": 0, "end": 300, "time_base": MILLISECOND}
        container.set_chapters([chapter | {"metadata": {"title": "Opening"}}])
        for packet in [*clip.demux(), *lines.demux()]:
            if packet.size:
                packet.stream = copies[packet.stream]
                container.mux(packet)


@pytest.mark.parametrize("route", [["mkv"], ["mp4"], ["webm"], ["mp4", "mkv"], ["mov", "mov"]])
def test_subtitles_and_chapters(cli, frame, route):
    write_clip("plain.mkv", frame[:32, :32])
    with_subtitles_and_chapters("plain.mkv", path := "in.mkv")
    for number, ending in enumerate(route):
        source, path = path, f"{number}.{ending}"
        assert cli(source, "-o", path, "--quality", 20, *SMILE)[0] == 0  # or it would be copied
    with av.open(path) as container:
        (chapter,), (track,) = container.chapters(), container.streams.subtitles
        assert (chapter["metadata"]["title"], track.language) == ("Opening", "fra")
        assert len(container.streams.audio) == 2
        lines = [
            (line.dialogue.decode(), p.pts * p.time_base, p.duration * p.time_base)
            for p in container.demux(track)
            if p.size
            for line in track.decode(p)
        ]
    assert lines == [("Été 写真", pytest.approx(0.15, abs=0.01), pytest.approx(0.25, abs=0.01))]
    if route == ["mkv"]:
        assert packets_of(path, "subtitle") == packets_of("in.mkv", "subtitle")
        assert "converted" not in cli.stderr and "left out" not in cli.stderr


@pytest.mark.parametrize(
    ("codec", "name"), [("hevc", "a.mp4"), ("av1", "a.mkv"), ("vp9", "a.mp4"), ("prores", "a.mov")]
)
def test_other_codecs(cli, frame, codec, name):
    write_clip("in.mp4", frame)
    assert cli("in.mp4", "-o", name, "--codec", codec, "--strength", 0, *SMILE)[0] == 0
    with av.open(name) as container:
        assert container.streams.video[0].codec_context.codec.canonical_name == codec
    assert psnr(rgb(frames_of(name)[3]), rgb(frames_of("in.mp4")[3])) > 35


def test_quality_trades_size_for_loss(cli, frame):
    write_clip("in.mp4", frame)
    losses = {}
    for name, options in {
        "default.mp4": ("--codec", "h264"),
        "small.mp4": ("--quality", 40),
    }.items():
        assert cli("in.mp4", "-o", name, "--strength", 0, *options, *SMILE)[0] == 0
        losses[name] = psnr(rgb(frames_of(name)[3]), rgb(frames_of("in.mp4")[3]))
    assert losses["default.mp4"] > 38 > losses["small.mp4"]
    assert Path("small.mp4").stat().st_size < Path("default.mp4").stat().st_size


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--quality", "99"], 2, "from 0 (best) to 51"),
        (["--codec", "ffv1", "--quality", "9"], 2, "no quality setting"),
        (["--preset", "warp"], 1, "preset warp"),
        (["--codec", "h264", "-o", "out.webm"], 1, "webm cannot hold video from libx264"),
        (["--codec", "h264_nvenc"], 1, "NVIDIA GPU"),
        (["--nvdec"], 1, "NVDEC"),
    ],
)
def test_video_settings_that_cannot_be_met(cli, frame, monkeypatch, options, status, cause):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    write_clip("in.mp4", frame[:32, :32])
    got, (error,), _ = cli("in.mp4", *options, *SMILE)
    assert got == status and cause in error
    assert list(Path().iterdir()) == [Path("in.mp4")]


def test_transparency_is_kept_or_refused(cli, frame):
    alpha = np.full(frame.shape[:2], 255, np.uint8)
    alpha[260:] = 0
    pictures = [Image.fromarray(np.dstack([np.roll(frame, k, 1), alpha])) for k in range(2)]
    pictures[0].save("in.gif", save_all=True, append_images=pictures[1:], duration=80, disposal=2)
    assert cli("in.gif", "-o", "out.gif", *SMILE)[0] == 0
    np.testing.assert_array_equal(frames_of("out.gif")[1].to_ndarray(format="rgba")[..., 3], alpha)
    assert "transparency" in cli("in.gif", "-o", "out.mp4", *SMILE)[1][0]


def test_progress_has_a_total_only_where_frames_are_counted(cli, frame, monkeypatch):
    for name in ("clip.mp4", "clip.mkv"):
        write_clip(name, frame)
    moves = make_plan([SAMPLE, Path("clip.mp4"), Path("clip.mkv")], None, False).moves
    assert (count_frames(moves[:2]), count_frames(moves)) == (7, None)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("engine.cli.progress.DELAY_SECONDS", 0)
    assert cli("clip.mp4", *SMILE)[0] == 0 and "/6 [" in cli.stderr and "frames/s" in cli.stderr
    assert cli("clip.mkv", *SMILE)[0] == 0 and "0 frames [" in cli.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_folder_job_resumes(cli, frame, engine_command, stop):
    Path("in").mkdir()
    Image.fromarray(frame).save("in/a.png")
    write_clip("in/b.mp4", frame[::2, ::2], range(0, 10_000, 33))
    command = [*engine_command, "in", "-o", "out", *SMILE]
    # A shell's background jobs inherit an ignored SIGINT.
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not list(Path("out").glob(".*.mp4")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(stop)
    assert [path.name for path in Path("out").glob("[!.]*")] == ["a.png"]
    status, _, printed = cli("in", "-o", "out", "--strength", 0, "--json", *SMILE)
    assert (status, json.loads(printed)["skipped"]) == (0, 1)
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "b.mp4"]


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


@pytest.mark.parametrize("damaged", [-1, -2, 5])
def test_a_corrupt_packet_near_the_end_does_not_shorten_the_video_in_silence(cli, frame, damaged):
    write_clip("in.mkv", frame, range(0, 1320, 33))
    with av.open("in.mkv") as container:
        packet = [p for p in container.demux(video=0) if p.size][damaged]
    content = bytearray(Path("in.mkv").read_bytes())
    start = content.index(bytes(packet), packet.pos)
    content[start : start + 4] = b"\x7f" * 4  # the length of its first unit
    Path("in.mkv").write_bytes(content)
    assert cli("in.mkv", "--strength", 0, *SMILE)[0] == 1
    assert not Path("translated").exists()
