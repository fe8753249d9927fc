import json
import os
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import av
import numpy as np
import pytest

from tests.clips import SMILE, as_frame, frames_of, needs_ffmpeg, packets_of, rgb, write_clip
from tests.helpers import smile_readings

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
HEADER = b"YUV4MPEG2 W256 H300 F25:1 Ip A1:1 C420jpeg\n"
TIMES = [round(1000 * number / 30) for number in range(10)]


@pytest.fixture
def record(frame):
    return b"FRAME\n" + as_frame(frame, coding=(6, 1)).to_ndarray().tobytes()


def probe(path):
    fields = "stream=width,height,pix_fmt,nb_read_frames,r_frame_rate"
    command = ["ffprobe", "-v", "error", "-count_frames", "-select_streams", "v", "-of", "json"]
    return json.loads(subprocess.check_output([*command, "-show_entries", fields, path]))["streams"]


@needs_ffmpeg
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
def test_between_two_ffmpeg_processes(engine_command, faces, frame, monkeypatch, pix_fmt):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    write_clip("in.mkv", frame, TIMES, pix_fmt=pix_fmt, coding=(6, 1))
    subprocess.run(["sh", EXAMPLES / "ffmpeg.sh", "in.mkv", "out.mkv"], check=True)
    assert probe("out.mkv") == probe("in.mkv") != []
    assert [p[2] for p in packets_of("out.mkv", "audio")] == [
        p[2] for p in packets_of("in.mkv", "audio")
    ]
    assert smile_readings(faces, rgb(frames_of("out.mkv")[-1]))[0] > 0.8


@pytest.mark.parametrize("example", ["with_opencv.py", "with_pyav.py"])
def test_the_python_examples(engine_command, faces, frame, example):
    write_clip("in.mp4", frame, TIMES)
    subprocess.run([sys.executable, EXAMPLES / example, "in.mp4", "out.mp4"], check=True)
    results = frames_of("out.mp4")
    assert len(results) == len(TIMES) and smile_readings(faces, rgb(results[-1]))[0] > 0.8
    if example == "with_pyav.py":
        assert packets_of("out.mp4", "audio") == packets_of("in.mp4", "audio")


def test_live_answers_each_frame_before_the_next_is_sent(engine_command, record):
    command = ["timeout", "60", *engine_command, "-", "-o", "-", "--live", *SMILE]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as process:
        for number in range(3):
            process.stdin.write(record if number else HEADER + record)
            process.stdin.flush()
            if not number:
                assert process.stdout.readline().startswith(HEADER[:-1])
            answer = process.stdout.read(len(record))
            assert len(answer) == len(record) and answer != record
            assert answer[-5000:] == record[-5000:]
        process.stdin.close()
    assert process.returncode == 0


def test_strength_0_gives_the_same_bytes(engine_command, record):
    command = [*engine_command, "-", "-o", "-", "--strength", "0", *SMILE]
    result = subprocess.check_output(command, input=HEADER + 3 * record)
    assert result.partition(b"\n")[2] == 3 * record


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a Y4M"),
        (b"GIF89a" + bytes(500), "not a Y4M"),
        (HEADER, "no frames"),
        (HEADER + b"FRAME\n" + bytes(115_200) + b"FRAME\n" + bytes(900), "truncated"),
        (b"YUV4MPEG2 W15000 H15000 F25:1\n", "120 megapixels"),
    ],
    ids=["empty", "another format", "a header alone", "cut short", "huge"],
)
def test_a_bad_stream(engine_command, content, cause):
    command = [*engine_command, "-", "-o", "out.mp4", *SMILE]
    result = subprocess.run(command, input=content, capture_output=True)
    assert result.returncode == 1 and cause in result.stderr.decode().splitlines()[0]
    assert not list(Path().iterdir())


def test_a_reader_that_goes_away(engine_command, frame):
    write_clip("in.mp4", frame, TIMES)
    command = [*engine_command, "in.mp4", "-o", "-", *SMILE]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE) as process:
        process.stdout.read(100)
        process.stdout.close()
        lines = process.stderr.read().decode().splitlines()
    assert process.returncode == 1 and "audio track 1 is left out" in lines[0]
    assert lines[-1] == "error: in.mp4: the program that reads the output has closed it"


def test_y4m_cannot_keep_an_uneven_rate_and_says_so(cli, frame):
    write_clip("in.mp4", frame[:32, :32])
    assert cli("in.mp4", "-o", "out.y4m", *SMILE)[0] == 0
    assert "constant frame rate" in cli.stderr
    with av.open("out.y4m") as container:
        assert np.shape([f.to_ndarray() for f in container.decode()]) == (6, 48, 32)
