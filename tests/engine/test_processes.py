"""Signals, a second process, a fork and a missing home folder."""

import os
import pwd
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from engine.bundle import SAMPLE
from tests.clips import SMILE, as_frame, frames_of

HEADER = b"YUV4MPEG2 W256 H300 F25:1 Ip A1:1 C420jpeg\n"


@pytest.fixture
def stalled(engine_command, frame):
    """Starts a run on a pipe that gives some frames, and then neither more nor an end."""
    processes = []

    def start(*options):
        process = subprocess.Popen(
            [*engine_command, "-", "-o", "out/a.mp4", *options, *SMILE],
            stdin=PIPE,
            stderr=PIPE,
            # A shell's background jobs inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        process.stdin.write(HEADER + 6 * (b"FRAME\n" + as_frame(frame).to_ndarray().tobytes()))
        process.stdin.flush()  # which waits until all but a part of the last frame are read
        while not list(Path("out").glob(".*.partial*")):
            assert process.poll() is None
            time.sleep(0.01)
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_stalled_run_and_leaves_nothing(stalled, stop):
    process = stalled()
    process.send_signal(stop)
    assert process.wait(10) == 128 + stop
    assert not list(Path().iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, None])
def test_a_live_recording_is_finished_however_it_ends(stalled, stop):
    process = stalled("--live")
    if stop:
        process.send_signal(stop)
    else:
        process.stdin.write(b"FRAME\nhalf")
        process.stdin.close()
        process.stdin = None
    assert process.wait(60) == (128 + stop if stop else 1)
    assert b"has the frames before that" in process.stderr.read()
    assert os.listdir("out") == ["a.mp4"]  # noqa: PTH208
    assert len(frames_of("out/a.mp4")) in ((5, 6) if stop else (6,))


def test_two_runs_on_one_output_both_succeed(stalled):
    slow, quick = stalled(), stalled()
    for process in (quick, slow):
        process.stdin.close()
        process.stdin = None
        assert process.wait(60) == 0
    assert [path.name for path in Path("out").iterdir()] == ["a.mp4"]
    assert len(frames_of("out/a.mp4")) == 6


def test_it_runs_with_no_home_folder(cli, monkeypatch, tiny_bundle):
    def nobody(_):
        raise KeyError

    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", nobody)
    assert cli(SAMPLE, "--model", tiny_bundle, "--domain", "winter", "--max-size", 32)[0] == 0
    assert "no home folder" in cli.stderr
    assert [path.name for path in Path().iterdir()] == ["translated"]


FORKS = """
import multiprocessing, sys
import numpy as np
from engine import BackendError, Translator

def edit(translator):
    try:
        translator = translator or Translator(sys.argv[1], backend="openvino")
        print(translator.translate(np.zeros((32, 32, 3), np.uint8), domain="winter").shape)
    except BackendError as error:
        print(error)
    sys.stdout.flush()
    return translator

def forked(translator):
    child = multiprocessing.get_context("fork").Process(target=edit, args=[translator], daemon=True)
    child.start()
    child.join(60)

forked(None)
forked(edit(None))
forked(None)
"""


def test_a_fork_works_before_the_engine_has_run_and_is_refused_after(engine_command, tiny_bundle):
    printed = subprocess.check_output([sys.executable, "-c", FORKS, tiny_bundle], text=True)
    before, parent, *after = printed.splitlines()
    assert before == parent == "(32, 32, 3)"
    assert ['get_context("spawn")' in line for line in after] == [True, True]
