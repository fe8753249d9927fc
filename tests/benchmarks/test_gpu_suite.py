"""The suite's own logic, on the CPU."""

from dataclasses import replace
from importlib.util import find_spec

import pytest

from benchmarks.gpu import main_job, runners, timing
from benchmarks.gpu.__main__ import SHAPES, choose_runners, main, time_shapes
from benchmarks.gpu.report import HEADLINE, main_job_section, markdown
from benchmarks.gpu.runners import COMPILED, EAGER
from benchmarks.gpu.timing import Timing, time_runner
from benchmarks.scenes import Scene
from engine import BackendError, Translator
from engine.bundle import open_bundle
from tests.gpu.fake_driver import BackendOnFakeDriver
from tests.gpu.interpreter import GPU


@pytest.mark.parametrize("runner", [EAGER, "cuda", "cuda, stream from host"])
def test_a_runner_is_timed_and_gives_the_right_picture(tiny_bundle, monkeypatch, runner):
    def open_backend(bundle, name, _):
        return name, BackendOnFakeDriver(bundle)

    monkeypatch.setattr(runners, "open_backend", open_backend)
    monkeypatch.setattr("engine.translator.open_backend", open_backend)
    monkeypatch.setattr(timing, "ROUND_SECONDS", 0.01)
    (result,) = time_runner(runner, tiny_bundle, [(16, 2)], "cpu")
    assert result.failure is None and result.decibels > 45
    assert result.frames_a_second > 0 and result.milliseconds > 0


def test_a_child_reports_each_shape_and_is_stopped_at_its_limit(tiny_bundle):
    failed, done = time_shapes(EAGER, str(tiny_bundle), [(2, 1), (16, 1)], 120, "cpu").values()
    assert "Padding size" in failed.failure and done.decibels > 45
    assert time_shapes(EAGER, str(tiny_bundle), [(16, 1)], 0.1, "cpu") == {}


def test_the_report_names_the_device_and_claims_only_what_was_timed():
    rates = {"cuda": 3000, "cuda, stream from host": 2700, EAGER: 1200}
    timings = {(k, HEADLINE): Timing(k, *HEADLINE, v, 10, 55) for k, v in rates.items()}
    timings[COMPILED, HEADLINE] = Timing(COMPILED, *HEADLINE, failure="out of memory")
    names = choose_runners({"torch": "2.11"})
    assert names == [*rates, COMPILED] and SHAPES[0] == HEADLINE
    assert choose_runners({}, ["int8"])[:2] == ["cuda", "cuda, int8"]
    assert set(choose_runners({"tensorrt-cu13": "11"}, ["int8", "fp8"])) <= runners.RUNNERS.keys()

    report = markdown({"device": "NVIDIA H100"}, "9 passed", names, SHAPES, timings)
    assert report.startswith("# GPU suite on the NVIDIA H100")
    assert report.count("not timed") == 11 * 4 and "batch 32: out of memory" in report
    assert report.splitlines()[-3:] == [
        "| cuda, frames/s on an H100 | 3,000.00 | 4,800 | no |",
        "| cuda, × eager | 2.50 | 3 | no |",
        "| cuda, stream from host, as a share | 0.90 | 0.85 | yes |",
    ]
    timings[COMPILED, HEADLINE] = Timing(COMPILED, *HEADLINE, 2000, 10, 55)
    report = markdown({"device": "NVIDIA L4"}, "", names, SHAPES, timings)
    assert "4,800" not in report and "| cuda, × the best baseline | 1.50 | 2 | no |" in report


def test_the_main_job_is_timed_in_each_case_and_a_wrong_edit_is_a_failure(monkeypatch):
    monkeypatch.setattr(main_job, "CLIPS", 2)
    monkeypatch.setattr(main_job, "find_spec", lambda name: name == "av" and find_spec(name))
    backend = BackendOnFakeDriver(open_bundle("faces"))
    with Translator(backend=backend, face_detector="cascade") as translator:
        job = main_job.MainJob(translator, "cascade", Scene(180, 0.5), 4, "cpu")
        results = {result.case: result for result in job.results("cuda")}
        monkeypatch.setattr("engine.pixels.pytorch.batch.composite", lambda *_: [])
        wrong = next(job.results("cuda"))
    assert [result.failure for result in results.values()] == [None] * 6
    assert all(result.value > 0 or result.skipped for result in results.values())
    assert results[main_job.ON_DEVICE].stages["composite"] > 0 and "dB from" in wrong.failure

    fast = [replace(result, value=2000) for result in results.values()]
    rows = main_job_section([*fast, wrong], "NVIDIA H100", "cascade").splitlines()[-7:]
    assert [row.split("|")[4].strip() for row in rows[:4]] == ["yes", "yes", "no", "no"]
    assert "needs PyNvVideoCodec" in rows[4] and "failed" in rows[6]


@pytest.mark.skipif(GPU is not None, reason="needs a machine with no GPU")
def test_with_no_gpu_no_report_is_written(tmp_path):
    with pytest.raises(BackendError, match="NVIDIA driver"):
        main(["-o", str(tmp_path / "report")])
    assert not list(tmp_path.iterdir())
