"""The way to TensorRT's first picture, with TensorRT-RTX's real bindings and no GPU."""

import gc
import hashlib
import json
import logging
import sys
import tomllib
import weakref
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from packaging.requirements import Requirement

if not pytest.importorskip("engine.backends.tensorrt.library").RTX:
    pytest.skip("needs TensorRT-RTX in place of TensorRT", allow_module_level=True)

from engine import BackendError, Translator, backends
from engine.backends import libcuda, open_backend
from engine.backends.gpu.probes import probes
from engine.backends.tensorrt import builder, compiler, driver, runtime, validation
from engine.backends.tensorrt.library import logger, trt
from engine.backends.tensorrt.validation import Finding, Report
from engine.bundle.tasks import Task
from export.tensorrt import main
from tests.gpu.fake_driver import FakeDriver
from tests.gpu.fake_tensorrt import FakeLibcuda, fake_runtime
from tests.gpu.interpreter import GPU

pytestmark = pytest.mark.skipif(GPU is not None, reason="needs a machine with no GPU")


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    def install(**properties):
        monkeypatch.setattr(libcuda, "_driver", lambda: FakeLibcuda(**properties))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    install()
    return install


@pytest.fixture
def kernels(monkeypatch):
    """Engines load and do nothing. This is their runtime cache."""
    fake, cache = fake_runtime()
    monkeypatch.setattr(runtime, "_runtime", lambda: fake)
    monkeypatch.setattr(driver, "DRIVERS", [f"{FakeDriver.__module__}:FakeDriver"])
    monkeypatch.setattr(FakeDriver, "handle", lambda *_: 1)
    return cache


@pytest.fixture
def builds(kernels, monkeypatch):
    """Each build that is asked for. `builds.int8` is how fast that is, against 100 for fp16."""

    class Builds(list):
        int8 = 150

    def validate(_, spec, fusions, __, isolated):
        asked.append((spec.task, spec.precision, fusions, isolated))
        if not (rate := asked.int8 if spec.precision == "int8" else 100):
            raise BackendError("under 45")
        return b"a plan", Report(fusions[-1], [Finding(fusions[-1], None, 50, rate)])

    asked = Builds()
    monkeypatch.setattr(compiler, "validate", validate)
    monkeypatch.setattr(compiler, "why_no_plugin", lambda spec: None)
    return asked


def generate(bundle, precision="auto", side=128):
    with closing(open_backend(bundle, "tensorrt", precision)[1]) as backend:
        backend.run(Task.LAYERS, probes(bundle, Task.LAYERS, side, side))
        return backend.precision


def test_no_extra_but_pycudas_needs_a_compiler_and_triton_is_for_linux_alone():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = {k: list(map(Requirement, v)) for k, v in project["optional-dependencies"].items()}
    assert [k for k, v in extras.items() if any(r.name == "pycuda" for r in v)] == ["pycuda"]
    tritons = [r for requirements in extras.values() for r in requirements if r.name == "triton"]
    assert tritons and not any(r.marker.evaluate({"sys_platform": "win32"}) for r in tritons)
    for extra in ("tensorrt", "tensorrt-rtx"):
        for ending, cuda in (("", 13), ("-cu12", 12)):
            assert f"{extra}-cu{cuda}" in {r.name for r in extras[extra + ending]}
            assert {"cuda"} in [r.extras for r in extras[extra + ending]]


def test_pytorch_is_the_driver_and_both_are_named_when_neither_works(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    with pytest.raises(BackendError, match=r"PyTorch .* cannot use this GPU.*pycuda"):
        driver.open_driver()
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert type(driver.open_driver()).__name__ == "TorchDriver"


def test_an_old_driver_is_named_before_the_library_is_called(
    machine, tiny_bundle, monkeypatch, caplog
):
    machine(cuda=12)
    monkeypatch.setattr(trt, "Runtime", pytest.fail)
    assert Translator(tiny_bundle).backend == "openvino"
    assert "is for CUDA 13, and this driver is for CUDA 12: install driver 580" in caplog.text
    assert main([str(tiny_bundle)]) == 1


def test_a_runtime_that_logs_an_error_is_neither_used_nor_freed(monkeypatch):
    def start(log):
        log.log(trt.ILogger.Severity.ERROR, "CUDA driver version is insufficient")
        started.append(weakref.ref(failed := real(log)))
        return failed

    real, started = trt.Runtime, []
    monkeypatch.setattr(trt, "Runtime", start)
    with pytest.raises(BackendError, match="could not start: CUDA driver version"):
        runtime._runtime.__wrapped__()
    gc.collect()
    assert started[0]() is not None


def test_auto_passes_over_an_engine_that_does_not_load(tiny_bundle, builds, monkeypatch, caplog):
    monkeypatch.setattr(runtime, "_runtime", lambda: trt.Runtime(logger()))
    assert Translator(tiny_bundle).backend == "openvino"
    assert "tensorrt cannot run: TensorRT-RTX" in caplog.text
    assert "could not load the engine" in caplog.text


def test_a_first_run_makes_one_build_for_each_graph_that_it_uses(bundles, builds):
    assert generate(bundles["faces"]) == generate(bundles["faces"]) == "fp16"
    assert builds == [(task, "fp16", ["native"], True) for task in ("READ", "LAYERS")]


def test_auto_waits_for_no_build_where_cuda_can_run(bundles, builds, caplog):
    caplog.set_level(logging.INFO)
    assert list(backends._candidates(bundles["faces"]))[:2] == ["cuda", "tensorrt"]
    assert "python -m export.tensorrt" in caplog.text
    assert main([]) == 0
    assert list(backends._candidates(bundles["faces"]))[:2] == ["tensorrt", "cuda"]


@pytest.mark.parametrize(("int8", "expected"), [(150, "int8"), (102, "fp16"), (0, "fp16")])
def test_auto_takes_int8_only_if_it_validated_and_was_faster(bundles, builds, int8, expected):
    builds.int8 = int8
    assert main([]) == 0
    assert ("FRAME", "int8", ["plugin", "native"], True) in builds
    builds.clear()
    assert generate(bundles["faces"]) == expected and not builds
    generate(bundles["faces"], side=64)  # a size at which int8 has not been validated
    assert builds == [("LAYERS", "fp16", ["native"], True)]


def test_export_writes_each_plain_engine_beside_its_record(tmp_path, builds):
    assert main(["-o", str(tmp_path / "out"), "--precision", "fp16"]) == 0
    engines = list(tmp_path.glob("out/*.engine"))
    assert len(engines) == 10
    for engine in engines:
        record = json.loads(engine.with_suffix(".json").read_text())
        assert engine.read_bytes() == b"a plan"
        assert record["sha256"] == hashlib.sha256(b"a plan").hexdigest()
        assert (record["gpu"], record["report"]["kept"]) == ("a GPU", "native")


def test_the_next_process_gets_the_kernels_that_this_one_compiled(bundles, builds, kernels):
    generate(bundles["faces"])
    kernels.deserialize.assert_not_called()
    generate(bundles["faces"])
    assert [call.args for call in kernels.deserialize.call_args_list] == [(b"kernels",)] * 2


def test_in_exclusive_mode_an_engine_is_built_and_tried_in_this_process(
    machine, bundles, kernels, monkeypatch
):
    """The build is real. The engine that stands in for it computes nothing, and so is refused."""
    machine(compute_mode=3)
    monkeypatch.setattr(validation.subprocess, "Popen", pytest.fail)
    monkeypatch.setattr(builder, "build", partial(builder.build, capabilities=[89]))
    with pytest.raises(BackendError, match=r"native [\d,]+ frames/s at .* dB, under 45"):
        open_backend(bundles["tiny"], "tensorrt", "auto")
