"""Several clips at once, as on a machine with many cores."""

import json
import threading
from pathlib import Path

import pytest

from engine.cli import files
from engine.media.video.writer import VideoWriter
from tests.clips import SMILE, frames_of, rgb, write_clip
from tests.helpers import worst


@pytest.fixture
def folder(cli, frame):
    Path("in").mkdir()
    for number in range(3):
        write_clip(f"in/{number}.mp4", frame[20 * number :], range(0, 660, 33))


def test_clips_run_side_by_side_with_the_results_that_they_have_alone(cli, folder, monkeypatch):
    Path("in/broken.mp4").write_bytes(b"litter")
    monkeypatch.setattr(files, "CORES", 1)
    cli("in", "-o", "alone", *SMILE)
    together, finish = threading.Barrier(3, timeout=60), VideoWriter.finish
    monkeypatch.setattr(VideoWriter, "finish", lambda writer: (together.wait(), finish(writer)))
    monkeypatch.setattr(files, "CORES", 16)
    status, (error,), printed = cli("in", "-o", "together", "--json", *SMILE)
    summary = json.loads(printed)
    assert status == 1 and "broken.mp4" in error
    assert (summary["files"], summary["faces"], summary["failed"]) == (3, 60, 1)
    for number in range(3):
        one, other = (frames_of(f"{name}/{number}.mp4") for name in ("alone", "together"))
        assert worst(rgb(one[-1]), rgb(other[-1])) == 0


def test_an_interrupt_stops_every_clip_and_leaves_nothing(cli, folder, monkeypatch):
    started, write, writers = threading.Barrier(4, timeout=60), VideoWriter.write, set()
    stopped = threading.Event()

    def slow_write(writer, *frame):
        if writer not in writers:
            writers.add(writer)
            started.wait()
            assert stopped.wait(60)
        write(writer, *frame)

    def interrupted(_):
        started.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "CORES", 16)
    monkeypatch.setattr(files, "Event", lambda: stopped)
    monkeypatch.setattr(files, "as_completed", interrupted)
    monkeypatch.setattr(VideoWriter, "write", slow_write)
    assert cli("in", "-o", "out", *SMILE)[0] == 130
    assert not list(Path("out").rglob("*"))


def test_json_has_the_seconds_in_each_stage(cli, folder):
    summary = json.loads(cli("in/0.mp4", "--json", *SMILE)[2])
    names = "load decode transfer detect track crop networks smooth composite encode"
    assert set(summary["stages"]) == set(names.split())
    assert all(0 < seconds < 3 * summary["seconds"] for seconds in summary["stages"].values())
