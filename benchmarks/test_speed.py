"""pytest benchmarks: the same workloads as `python -m benchmarks`, and whole jobs."""

import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.workloads import PAPER, Workload, build_workload, prepare_model
from engine import Translator
from engine.bundle import SAMPLE
from engine.media.images import read_image


@pytest.fixture(scope="module", params=[(PAPER, 1), ("faces", 8)], ids=[PAPER, "faces"])
def workload(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Workload:
    name, batch = request.param
    model, bundle = prepare_model(name, tmp_path_factory.mktemp("bundle"))
    return build_workload(model, bundle, model.size, batch)


@pytest.mark.parametrize(
    "runner", ["eager", "export, ONNX", "export, OpenVINO", "given", "default"]
)
def test_network(benchmark: BenchmarkFixture, workload: Workload, runner: str) -> None:
    runs = workload.baselines | workload.ours
    name = [name for name in runs if runner in name][-1]
    assert workload.psnr(name) >= 40
    benchmark.group = f"network, {workload.reference.shape}"
    benchmark(runs[name])


@pytest.mark.benchmark(group="photo")
@pytest.mark.parametrize("scale", [1, 8])
def test_photo(benchmark: BenchmarkFixture, scale: int) -> None:
    photo = cv2.resize(read_image(SAMPLE).pixels, None, fx=scale, fy=scale)
    with Translator(face_detector="cascade") as translator:
        assert (translator.translate(photo, domain="smile") != photo).any()
        benchmark(translator.translate, photo, domain="smile")


@pytest.mark.benchmark(group="command line")
def test_command_line(benchmark: BenchmarkFixture, tmp_path: Path) -> None:
    command = [
        sys.executable,
        "-m",
        "engine.run",
        "--domain",
        "smile",
        "--face-detector",
        "cascade",
    ]
    benchmark(subprocess.run, [*command, "-o", tmp_path, "--overwrite"], check=True)
    assert any(tmp_path.iterdir())
