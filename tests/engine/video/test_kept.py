"""The output is the input with the edit. The ffmpeg program makes the inputs and judges them."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tests.clips import SMILE, ffmpeg, ffprobe, frames_of, needs_ffmpeg, packets_of, rgb, smiled
from tests.helpers import noise, psnr

pytestmark = [needs_ffmpeg, pytest.mark.usefixtures("warm")]

X265 = "-c:v", "libx265", "-preset", "ultrafast", "-pix_fmt", "yuv420p10le"
DISPLAY = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
HALF_CLEAR = "format=rgba,geq=r='r(X,Y)':g='g(X,Y)':b='b(X,Y)':a='255*lt(Y,260)'"


@pytest.fixture
def make(cli, frame):
    """Writes a short clip of the face, with a tone."""
    Image.fromarray(frame[:288]).save("face.png")

    def write(name, *options, seconds=0.24):
        inputs = "-loop", 1, "-i", "face.png", "-f", "lavfi", "-i", "sine=r=48000"
        ffmpeg(*inputs, "-t", seconds, "-pix_fmt", "yuv420p", *options, name)
        return name

    return write


def coding(path):
    keys = "codec_name", "profile", "pix_fmt", "width", "height", "nb_read_frames"
    probed = ffprobe(path)
    tracks = [{key: track.get(key) for key in keys} for track in probed["streams"]]
    return probed["format"]["format_name"], tracks


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", X265),
        ("a.mp4", ("-profile:v", "baseline")),
        ("a.mp4", ("-s", "255x287", "-pix_fmt", "yuv444p")),
        ("a.mov", ("-c:v", "prores_ks", "-profile:v", 1, "-pix_fmt", "yuv422p10le")),
        ("a.dv", ("-s", "720x576", "-aspect", "4:3", "-ac", 2, "-vf", "pad=384:288,scale=720:576")),
        ("a.mpg", ()),
        ("a.mp4", ("-f", "flv", "-c:v", "libx264", "-c:a", "aac")),
        ("a.wmv", ()),
        ("a.mxf", ()),
        ("a.3gp", ("-vf", "pad=352:288", "-c:a", "aac")),
        ("no ending", ("-f", "matroska", "-c:v", "ffv1")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_video_is_known_by_its_content_and_keeps_its_codec(cli, make, name, options):
    result = smiled(cli, make(name, *options))
    assert coding(result["output"]) == coding(name) and not result["notes"]
    before, after = (rgb(frames_of(path)[-1]) for path in (name, result["output"]))
    assert psnr(after[-50:], before[-50:]) > 33


@pytest.mark.parametrize(
    ("name", "options", "wanted"),
    [
        ("a.mov", ("-c:v", "prores_ks", "-pix_fmt", "yuv422p10le"), ("hevc", "Main 10")),
        ("a.avi", ("-c:v", "mjpeg", "-pix_fmt", "yuvj422p"), ("h264", "High")),
        ("a.gif", ("-s", "255x287", "-pix_fmt", "rgb8"), ("vp9", "Profile 0")),
    ],
)
def test_another_container_gets_a_profile_that_plays(cli, make, name, options, wanted):
    notes = smiled(cli, make(name, *options), "-o", "b.mp4")["notes"]
    track = coding("b.mp4")[1][0]
    assert (track["codec_name"], track["profile"]) == wanted and "420p" in track["pix_fmt"]
    assert any(note.startswith(f"its codec is {wanted[0]}") for note in notes)


def test_ten_bit_vp9_keeps_its_depth(cli, make):
    result = smiled(cli, make("a.webm", "-pix_fmt", "yuv420p10le", "-deadline", "realtime"))
    assert coding(result["output"])[1][0]["pix_fmt"] == "yuv420p10le"
    assert result["notes"] == ["its codec is av1 (Main), not vp9 (Profile 2)"]


def test_a_clip_of_two_frames(cli, make):
    output = smiled(cli, make("a.mp4", "-an", seconds=0.08), "--codec", "hevc")["output"]
    assert [frame.time for frame in frames_of(output)] == [0, 0.04]


@pytest.mark.parametrize("crf", [14, 28])
def test_a_video_keeps_about_its_size(cli, make, crf):
    name = make("a.mp4", "-an", "-vf", "noise=alls=8:allf=t", "-crf", crf, seconds=1)
    output = Path(smiled(cli, name)["output"])
    assert 0.85 < output.stat().st_size / Path(name).stat().st_size < 1.45


@pytest.mark.parametrize("codec", [("libx264",), ("prores_ks", "-pix_fmt", "yuv422p10le")])
def test_a_timecode_is_kept(cli, make, codec):
    result = smiled(cli, make("a.mov", "-timecode", "10:20:30:04", "-c:v", *codec))
    *_, track = ffprobe(result["output"])["streams"]
    assert (track["codec_tag_string"], track["tags"]["timecode"]) == ("tmcd", "10:20:30:04")
    assert not result["notes"]


def test_a_phones_keys_are_kept_and_its_timed_metadata_is_named(cli, make):
    key = "com.apple.quicktime.content.identifier"
    options = (
        "-movflags",
        "use_metadata_tags",
        "-metadata",
        f"{key}=ABC-1",
        "-timecode",
        "01:00:00:00",
    )
    options += "-metadata", "creation_time=2020-05-01T08:00:00.000000Z"
    path = Path(make("a.mov", *options))
    path.write_bytes(path.read_bytes().replace(b"tmcd", b"mebx"))
    assert ffprobe(path)["streams"][2]["codec_tag_string"] == "mebx"
    result = smiled(cli, "a.mov")
    probed = ffprobe(result["output"])
    assert probed["format"]["tags"][key] == "ABC-1"
    (note,) = result["notes"]
    assert "data track 2" in note and "left out" in note
    assert {track["codec_tag_string"] for track in probed["streams"]} <= {"avc1", "mp4a", "tmcd"}


@pytest.mark.parametrize("codec", [None, "h264", "av1"])
def test_hdr10_keeps_its_mastering_display_and_light_level(cli, make, codec):
    tags = "-color_trc", "smpte2084", "-color_primaries", "bt2020", "-colorspace", "bt2020nc"
    dim = "-vf", "colorlevels=romin=.2:gomin=.2:bomin=.2:romax=.58:gomax=.58:bomax=.58"
    make("a.mp4", *X265, *tags, *dim, "-x265-params", f"master-display={DISPLAY}:max-cll=900,300")
    result = smiled(cli, "a.mp4", *(("--codec", codec) if codec else ()))
    side_data = frames_of(result["output"])[0].side_data
    ratios = np.frombuffer(bytes(side_data["MASTERING_DISPLAY_METADATA"]), np.int32)[:20]
    wanted = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000]
    np.testing.assert_allclose(ratios[::2] / ratios[1::2], wanted, atol=1e-4)
    assert np.frombuffer(bytes(side_data["CONTENT_LIGHT_LEVEL"]), np.uint32).tolist() == [900, 300]
    assert not result["notes"]


def test_hdr10_that_cannot_be_kept_is_named(cli, make):
    make("a.mp4", *X265, "-x265-params", f"master-display={DISPLAY}")
    notes = smiled(cli, "a.mp4", "-o", "b.mkv", "--codec", "ffv1")["notes"]
    assert "HDR mastering display" in notes[-1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.webm", ("-pix_fmt", "yuva420p", "-deadline", "realtime")),
        ("a.mov", ("-c:v", "prores_ks", "-profile:v", 4, "-pix_fmt", "yuva444p10le")),
    ],
)
def test_alpha_is_kept(cli, make, name, options):
    output = smiled(cli, make(name, "-vf", HALF_CLEAR, *options))["output"]
    decoder = ("-c:v", "libvpx-vp9") if name == "a.webm" else ()
    ffmpeg(*decoder, "-i", output, "-frames:v", 1, "-pix_fmt", "rgba", "first.png")
    alpha = np.array(Image.open("first.png"))[..., 3]
    assert alpha[:250].min() >= 253 and alpha[270:].max() <= 2


def test_a_cut_from_an_open_gop_plays_as_ffmpeg_plays_it(cli, make):
    gop = "open-gop=1:keyint=12:min-keyint=12:scenecut=0:b-adapt=0:bframes=3"
    make("whole.mp4", "-vf", "noise=alls=4:allf=t", "-x264-params", gop, "-r", 30, seconds=1.6)
    ffmpeg("-ss", 0.8, "-i", "whole.mp4", "-c", "copy", "cut.mp4")
    output = smiled(cli, "cut.mp4")["output"]
    assert [f.time for f in frames_of(output)] == [f.time for f in frames_of("cut.mp4")]


@pytest.mark.parametrize("name", ["a.gif", "a.ts", "a.webm"])
def test_a_truncated_stream_is_named(cli, make, name):
    options = {"a.gif": ("-pix_fmt", "rgb8"), "a.webm": ("-deadline", "realtime")}.get(name, ())
    path = Path(make(name, "-vf", "noise=alls=30:allf=t", *options, seconds=0.8))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 11 // 20 | 1])
    status, (error,), _ = cli(name, "--strength", 0, *SMILE)
    assert status == 1 and name in error and not Path("translated").exists()


@pytest.mark.parametrize("sound", [(), ("-an",)], ids=["sound", "mute"])
def test_joined_streams_follow_one_another(cli, make, sound):
    half = Path(make("half.ts", "-c:v", "libx264", "-c:a", "aac", *sound, seconds=0.4))
    Path("a.ts").write_bytes(3 * half.read_bytes())
    output = smiled(cli, "a.ts")["output"]
    times = np.array([frame.time for frame in frames_of(output)])
    steps = np.diff(times)
    assert len(times) == 30 and steps.min() > 0.039 and steps.max() < 0.08
    if not sound:
        heard = [float(time) for _, time, _ in packets_of(output, "audio")]
        assert len(heard) == 3 * len(packets_of(half, "audio"))
        leads = times[::10] - heard[:: len(heard) // 3]
        np.testing.assert_allclose(leads, leads[0], atol=1e-4)


def test_a_recording_that_starts_between_key_frames(cli, make):
    path = Path(make("a.ts", "-c:v", "libx264", "-g", 10, "-bf", 0, "-an", seconds=0.8))
    with av.open("a.ts") as container:
        third = list(container.demux(video=0))[2].pos
    path.write_bytes(path.read_bytes()[third:])
    result = smiled(cli, "a.ts")
    assert result["frames"] == 10 and "before its first key frame" in result["notes"][0]


@pytest.mark.parametrize("loop", [-1, 0, 3])
def test_a_gif_plays_as_often_as_it_did(cli, make, loop):
    result = smiled(cli, make("a.gif", "-pix_fmt", "rgb8", "-loop", loop))
    assert Image.open(result["output"]).info.get("loop", -1) == loop
    assert Path(result["output"]).stat().st_size < 1.5 * Path("a.gif").stat().st_size


@pytest.mark.parametrize("ending", ["mkv", "mp4"])
def test_a_cover_stays_a_cover(cli, make, ending):
    cover = "-attach", "face.png", "-metadata:s:t", "mimetype=image/png"
    if ending == "mp4":
        cover = "-i", "face.png", "-map", 0, "-map", 1, "-disposition:v:1", "attached_pic"
    ffmpeg("-i", make("plain.mp4"), *cover, "-c", "copy", name := f"a.{ending}")
    result = smiled(cli, name)
    flags = [track["disposition"]["attached_pic"] for track in ffprobe(result["output"])["streams"]]
    assert flags == [0, 0, 1] and result["notes"] == ["its cover picture is kept without the edit"]
    assert Path("face.png").read_bytes() in Path(result["output"]).read_bytes()


@pytest.mark.parametrize("is_first", [True, False])
def test_the_index_stays_where_it_was(cli, make, is_first):
    name = make("a.mp4", *(("-movflags", "faststart") if is_first else ()))
    content = Path(smiled(cli, name)["output"]).read_bytes()
    assert (content.index(b"moov") < content.index(b"mdat")) == is_first


def test_a_second_video_track_is_named(cli, make):
    result = smiled(cli, make("a.mp4", "-map", "1:a", "-map", "0:v", "-map", "0:v"))
    assert result["notes"] == ["video track 2 is kept without the edit"]
    assert coding(result["output"]) == coding("a.mp4")


def test_a_video_with_no_face_is_copied(cli, make):
    Image.fromarray(noise(64, 64, 3)).save("face.png")
    (result,) = json.loads(cli(make("a.mp4"), "--json", *SMILE)[2])["results"]
    assert Path("translated/a.mp4").read_bytes() == Path("a.mp4").read_bytes()
    assert result["status"] == "copied" and "none at all in a.mp4" in cli.stderr


def test_an_error_gives_ffmpegs_own_reason(cli, make):
    path = Path(make("a.mp4"))
    path.write_bytes(path.read_bytes().partition(b"moov")[0][:-4])
    assert "moov atom not found" in cli("a.mp4", *SMILE)[1][0]


def test_sound_text_and_playlists_in_a_folder_are_not_videos(cli, make):
    Path("in").mkdir()
    make("in/a.mp4")
    make("in/song.m4a", "-vn")
    Path("in/notes.txt").write_text("some words\n" * 200)
    Path("in/list").write_text("ffconcat version 1.0\nfile a.mp4\n")
    assert cli("in", "-o", "out", *SMILE)[0] == 0
    assert [path.name for path in Path("out").iterdir()] == ["a.mp4"]
    assert "not media: in/list, in/notes.txt, in/song.m4a" in cli.stderr
