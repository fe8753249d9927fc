"""Which candidate is kept. The child process is a stand-in, so no TensorRT runs here."""

import json
import logging
import sys

import numpy as np
import pytest

from engine import BackendError
from engine.backends.gpu.probes import decibels, probes, reference
from engine.backends.tensorrt import trial, validation
from engine.backends.tensorrt.engine_cache import TIMINGS
from engine.backends.tensorrt.spec import FUSIONS, EngineSpec
from engine.bundle.tasks import Task
from tests.gpu.interpreter import GPU

SPEC = EngineSpec("LAYERS", "uint8", "fp16", "auto", (1, 16, 16), (32, 16, 16))

# It hands in the right answer, after whatever the test has it do for its candidate.
CHILD = f"""
import json, os, signal, sys, time
os.chdir(sys.argv[4])
fusion = json.load(open("{trial.JOB}"))["spec"]["fusion"]
if sys.argv[3] == "build":
    open("{trial.PLAN}", "w").write(fusion)
    open("{trial.WARNINGS}", "w").write("[]")
    open("{trial.TIMINGS}", "a").write(fusion + " ")
    sys.exit()
import numpy as np
colour, seconds = np.load(sys.argv[1]), {{"plugin": 0.01, "native": 0.02}}[fusion]
exec(json.loads(sys.argv[2]).get(fusion, ""))
np.savez("{trial.OUTPUTS}", colour=colour)
open("{trial.SECONDS}", "w").write(str(seconds))
"""


@pytest.fixture
def timings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return TIMINGS.entry("timings", "a GPU")


@pytest.fixture
def validate(bundles, timings, tmp_path, monkeypatch):
    bundle, answer = bundles["tiny"], tmp_path / "answer.npy"
    np.save(answer, reference(bundle, Task.LAYERS, probes(bundle, Task.LAYERS, 16, 16))["colour"])

    def call(**faults):
        command = [sys.executable, "-c", CHILD, str(answer), json.dumps(faults)]
        monkeypatch.setattr(validation, "COMMAND", command)
        return validation.validate(bundle, SPEC, FUSIONS, timings)

    return call


@pytest.mark.parametrize(
    ("fault", "kept", "said"),
    [
        ("", "plugin", "plugin 3,200 frames/s"),
        ("seconds = 0.04", "native", "plugin 800 frames/s"),
        ("colour[2] += 2", "native", "42.1 dB, under 45"),  # on one flat frame only
        ("colour[0, 0, 0, 0] = np.nan", "native", "0.0 dB, under 45"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "native", "plugin failed (signal 9)"),
        ("sys.exit('error: no such format')", "native", "plugin failed (no such format)"),
    ],
)
def test_the_fastest_correct_engine_is_kept(validate, caplog, fault, kept, said):
    caplog.set_level(logging.INFO)
    plan, report = validate(plugin=fault)
    assert (plan, report.kept) == (kept.encode(), kept)
    assert said in caplog.messages[-1] and "native 1,600 frames/s" in caplog.messages[-1]
    assert (caplog.records[-1].levelno == logging.WARNING) == ("under" in said or "failed" in said)


def test_each_build_starts_from_the_timings_of_those_before_it(validate, timings):
    validate()
    assert timings.read() == b"plugin native "


def test_with_no_correct_engine_nothing_is_kept(validate):
    with pytest.raises(BackendError, match=r"no correct TensorRT engine.*plugin failed.*under 45"):
        validate(plugin="sys.exit(3)", native="colour *= 0")


def test_a_long_build_shows_progress_and_one_that_hangs_is_ended(validate, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(validation, "PROGRESS_SECONDS", 0.2)
    monkeypatch.setattr(validation, "TIMEOUT_SECONDS", 0.5)
    with pytest.raises(BackendError, match="not done after"):
        validate(plugin="time.sleep(60)", native="time.sleep(60)")
    assert "still building" in caplog.text


@pytest.mark.skipif(GPU is not None, reason="needs a machine with no GPU")
def test_the_real_child_fails_in_one_line_where_there_is_no_gpu(bundles, timings):
    with pytest.raises(BackendError, match=r"native failed \((TensorRT.* could not|No module)"):
        validation.validate(bundles["tiny"], SPEC, ["native"], timings)


def test_each_output_is_scored_against_its_own_peak():
    exact = {"mask": np.zeros((2, 4)), "frame": np.full((2, 4), 7, np.uint8)}
    assert decibels(exact | {"mask": exact["mask"] + 0.01}, exact) == pytest.approx(40)
    assert decibels(exact | {"frame": exact["frame"] - 1}, exact) == pytest.approx(48.13, abs=0.01)
