"""--source and --sink, against servers of the tests' own on the loopback interface."""

import json
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import UsageError
from engine.media.address import Address
from engine.media.video import sink, source
from engine.support.backlog import Backlog
from tests.clips import SMILE, ffmpeg, frames_of, needs_ffmpeg, packets_of, rgb
from tests.helpers import noise, smile_readings

pytestmark = [needs_ffmpeg, pytest.mark.usefixtures("warm")]

FRAMES, SECONDS = 40, 1.6


@pytest.fixture(scope="module")
def broadcast(frame, tmp_path_factory):
    """A transport stream with sound, whose clock has run for an hour."""
    path = tmp_path_factory.mktemp("live") / "in.ts"
    (picture := path.with_suffix(".rgb")).write_bytes(frame.tobytes())
    raw = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "256x300", "-stream_loop", -1, "-i", picture
    coding = (
        "-c:v",
        "libx264",
        "-tune",
        "zerolatency",
        "-g",
        10,
        "-pix_fmt",
        "yuv420p",
        "-c:a",
        "aac",
    )
    timing = "-t", SECONDS, "-output_ts_offset", 3600, "-pes_payload_size", 0
    ffmpeg(*raw, "-f", "lavfi", "-i", "sine", *coding, *timing, path)
    return path


@contextmanager
def serving(work, scheme="tcp"):
    """Gives the address of a server that does `work` with its one client, and the work's future."""
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as threads:
        server.settimeout(60)

        def serve():
            with server.accept()[0] as link, suppress(ConnectionError):
                return work(link)

        yield f"{scheme}://127.0.0.1:{server.getsockname()[1]}", threads.submit(serve)


def paced(content, then=lambda link: None):
    def work(link):
        for part in np.array_split(np.frombuffer(content, np.uint8).reshape(-1, 188), FRAMES):
            link.sendall(part.tobytes())
            time.sleep(SECONDS / FRAMES)
        then(link)

    return work


def until_closed(link):
    return b"".join(iter(lambda: link.recv(1 << 16), b""))


def sound_of(path):
    return [content[-20:] for _, _, content in packets_of(path, "audio")]


def test_a_stream_is_relayed_with_its_sound_and_times(cli, faces, broadcast):
    with (
        serving(paced(broadcast.read_bytes())) as (camera, _),
        serving(until_closed) as (viewer, got),
    ):
        status, _, printed = cli("--source", camera, "--sink", viewer, "--json", *SMILE)
    Path("got.ts").write_bytes(got.result())
    summary, frames = json.loads(printed), frames_of("got.ts")
    assert status == 0 and "the source has closed the stream" in cli.stderr
    assert summary["frames"] == len(frames) == FRAMES - summary["dropped"]
    assert {f.pts for f in frames} <= {f.pts for f in frames_of(broadcast)}
    assert sound_of("got.ts") == sound_of(broadcast)
    assert smile_readings(faces, rgb(frames[-1]))[0] > 0.8


def test_a_slow_engine_drops_frames_and_keeps_all_the_sound(cli, broadcast, monkeypatch):
    from engine.edit.editor import Editor

    edit = Editor.edit
    monkeypatch.setattr(Editor, "edit", lambda *call: time.sleep(0.15) or edit(*call))
    with serving(paced(broadcast.read_bytes())) as (camera, _):
        assert cli("--source", camera, "-o", "out.mp4", "--tracks", "t.jsonl", *SMILE)[0] == 0
    frames = frames_of("out.mp4")
    assert f"dropped {FRAMES - len(frames)} of {FRAMES} frames" in cli.stderr
    assert len(frames) < FRAMES / 2 and frames[0].time < 1 < frames[-1].time < 2
    assert len(Path("t.jsonl").read_text().splitlines()) == len(frames)
    assert sound_of("out.mp4") == sound_of(broadcast)


def reset(link):
    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, np.array([1, 0], np.intc).tobytes())


@pytest.mark.parametrize(("ending", "cause"), [(until_closed, "stalled"), (reset, "cut off")])
def test_a_source_that_fails_leaves_a_whole_recording(cli, broadcast, monkeypatch, ending, cause):
    monkeypatch.setattr(source, "STALL_SECONDS", 1.0)
    with serving(paced(broadcast.read_bytes(), ending)) as (camera, _):
        status, (error,), _ = cli("--source", camera, "-o", "out.mp4", *SMILE)
    assert status == 1 and cause in error and "out.mp4 has the frames before that" in error
    assert frames_of("out.mp4")[-1].time > SECONDS - 0.3 and sound_of("out.mp4")


def test_lost_packets_are_named_and_the_stream_goes_on(cli, broadcast):
    packets = np.frombuffer(broadcast.read_bytes(), np.uint8).reshape(-1, 188)
    with av.open(broadcast) as container:
        second_key = [p.pos for p in container.demux(video=0) if p.is_keyframe][1] // 188
    lossy = np.delete(packets, np.s_[second_key + 8 : second_key + 20], axis=0)
    with serving(paced(lossy.tobytes())) as (camera, _):
        assert cli("--source", camera, "-o", "out.mkv", *SMILE)[0] == 0
    assert "came damaged" in cli.stderr and frames_of("out.mkv")[-1].time > SECONDS - 0.3


def test_a_signal_finishes_the_recording_of_a_source_that_is_silent(engine_command, broadcast):
    sent = threading.Event()
    work = paced(broadcast.read_bytes(), lambda link: (sent.set(), until_closed(link)))
    with serving(work) as (camera, _):
        command = [*engine_command, "--source", camera, "-o", "out.mp4", *SMILE]
        with subprocess.Popen(command) as process:
            assert sent.wait(60)
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM and frames_of("out.mp4")


def test_a_camera_is_recorded_in_a_codec_that_plays(cli, monkeypatch):
    """FFmpeg's filter graphs are an input device, as cameras are."""
    monkeypatch.setattr("engine.media.address.CAMERAS", ("lavfi",))
    camera = "lavfi:testsrc=size=160x120:duration=0.4,format=yuyv422,realtime"
    assert cli("--source", camera, "-o", "out.mp4", *SMILE)[0] == 0
    assert "the camera gives no sound" in cli.stderr
    assert frames_of("out.mp4")[0].format.name == "yuv420p"


def test_a_playlist_is_not_followed(cli, broadcast):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile:{broadcast}\n#EXT-X-ENDLIST\n"
    reply = f"HTTP/1.0 200 OK\r\nContent-Length: {len(playlist)}\r\n\r\n{playlist}".encode()
    with serving(lambda link: (link.recv(4096), link.sendall(reply)), "http") as (server, _):
        status, (error,), _ = cli("--source", f"{server}/a.m3u8", "-o", "out.mp4", *SMILE)
    assert status == 1 and "playlists are not followed" in error


def test_a_file_is_sent_at_its_own_pace(cli, broadcast):
    def arrivals(link):
        return [time.monotonic() for _ in iter(lambda: link.recv(1 << 16), b"")]

    shutil.copy(broadcast, "in.ts")
    with serving(arrivals) as (viewer, times):
        assert cli("in.ts", "--sink", viewer, *SMILE)[0] == 0
    assert np.ptp(times.result()) > SECONDS / 2


def test_a_sink_that_takes_nothing_is_named(cli, monkeypatch):
    monkeypatch.setattr(sink, "STALL_SECONDS", 0.5)
    Path("in.y4m").write_bytes(
        b"YUV4MPEG2 W640 H480 F999:1\n" + 40 * (b"FRAME\n" + noise(460_800).tobytes())
    )
    done, options = threading.Event(), ("--strength", 0, "--quality", 0, "--region", "frame")
    with serving(lambda _: done.wait(60)) as (viewer, _):
        address = f"{viewer}?send_buffer_size=4096"
        status, (error,), _ = cli("in.y4m", "--sink", address, *options, *SMILE)
        done.set()
    assert status == 1 and "stalled: it took nothing" in error


@pytest.mark.parametrize("role", ["--source", "--sink", "-o", "INPUT", "--sorce"])
def test_a_password_is_never_printed(cli, broadcast, role):
    with socket.socket() as closed:  # bound, and not listening
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        url = f"rtsp://me:hunter2@{host}/hunter2?key=hunter2"
        first = {"--source": [role, url, "-o", "out.mp4"], "INPUT": [url]}
        status, errors, printed = cli(*first.get(role, [broadcast, role, url]), "--json", *SMILE)
    assert status and errors and host in cli.stderr
    assert "hunter2" not in cli.stderr + printed
    assert not list(Path().iterdir())


@given(
    st.text("/?#@:&=%[] 1a\n", max_size=6),
    st.sampled_from(["me:{}@cam/live", "cam/app/{}", "cam?k={}"]),
)
def test_no_character_in_a_secret_brings_it_out(characters, form):
    address = Address.of_source("rtsp://" + form.format(f"QQ{characters}ZZ"))
    assert not {"Q", "Z"} & set(f"{address} {address!r}")


@pytest.mark.parametrize("text", ["file:///etc/hosts", "clip.mp4", "concat:a|b", "lavfi:color", ""])
def test_a_source_is_a_camera_or_a_stream(text):
    with pytest.raises(UsageError, match="a source is a camera"):
        Address.of_source(text)


def test_a_stream_with_a_max_delay_skips_to_new_frames(seasons, caplog):
    buffer = np.zeros((32, 32, 3), np.uint8)

    def camera():  # which reuses its buffer
        for number in count():
            buffer[...] = number % 256
            yield buffer
            time.sleep(0.005)

    numbers, stream = [], seasons.translations(camera(), domain="winter", strength=0, max_delay=0)
    for result in islice(stream, 5):
        assert (result.picture == result.number % 256).all()
        numbers.append(result.number)
        time.sleep(0.1)
    stream.close()
    assert np.diff(numbers).min() > 1 and stream.dropped >= numbers[-1] - 4
    assert "dropped" in caplog.text


def test_a_backlog_skips_only_to_an_item_that_can_resume():
    rules = {"resumes": str.isupper, "stays": str.isdigit}
    backlog = Backlog("Kp1pKp2pKp3p", 0, **rules)
    while backlog.is_reading:
        time.sleep(0.01)
    assert "".join(backlog) == "12Kp3p" and backlog.dropped == 6
