"""The suite's own logic, on the CPU."""

import pytest

from benchmarks.gpu import runners, timing
from benchmarks.gpu.__main__ import SHAPES, choose_runners, main, time_shapes
from benchmarks.gpu.report import HEADLINE, markdown
from benchmarks.gpu.runners import COMPILED, EAGER
from benchmarks.gpu.timing import Timing, time_runner
from engine import BackendError
from tests.gpu.fake_driver import BackendOnFakeDriver
from tests.gpu.interpreter import GPU


@pytest.mark.parametrize("runner", [EAGER, "cuda", "cuda, stream from host"])
def test_a_runner_is_timed_and_draws_the_right_picture(tiny_bundle, monkeypatch, runner):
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

    report = markdown({"device": "NVIDIA H100"}, "9 passed", names, SHAPES, timings)
    assert report.startswith("# GPU suite on the NVIDIA H100")
    assert report.count("not timed") == 11 * 4 and "batch 32: out of memory" in report
    assert report.splitlines()[-3:] == [
        "| cuda, frames/s on an H100 | 3,000.00 | 3,400 | no |",
        "| cuda, × eager | 2.50 | 3 | no |",
        "| cuda, stream from host, as a share | 0.90 | 0.85 | yes |",
    ]
    timings[COMPILED, HEADLINE] = Timing(COMPILED, *HEADLINE, 2000, 10, 55)
    report = markdown({"device": "NVIDIA L4"}, "", names, SHAPES, timings)
    assert "3,400" not in report and "| cuda, × the best peer | 1.50 | 2 | no |" in report


@pytest.mark.skipif(GPU is not None, reason="needs a machine with no GPU")
def test_with_no_gpu_no_report_is_written(tmp_path):
    with pytest.raises(BackendError, match="NVIDIA driver"):
        main(["-o", str(tmp_path / "report")])
    assert not list(tmp_path.iterdir())
