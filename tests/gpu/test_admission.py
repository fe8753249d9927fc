"""What a GPU backend has to show before `auto` uses it. A fake driver runs the real graphs."""

from dataclasses import replace

import numpy as np
import pytest

from engine import BackendError, Translator, backends
from engine.backends.gpu import admission
from engine.backends.libcuda import Gpu
from engine.backends.onnxruntime import gpu as onnxruntime_gpu
from engine.bundle.tasks import Task
from tests.gpu.fake_driver import BackendOnFakeDriver


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for module in (admission, backends):
        monkeypatch.setattr(module, "find_gpu", lambda: Gpu("a GPU", 89))


class Faulty(BackendOnFakeDriver):
    def __init__(self, bundle, error=0.0):
        super().__init__(bundle)
        self.error, self.tasks = error, []

    def run(self, task, inputs):
        self.tasks.append(task)
        return {name: values + self.error for name, values in super().run(task, inputs).items()}


def test_a_backend_is_validated_once_and_runs_a_picture_at_every_start(wide_bundle):
    first, second = Faulty(wide_bundle), Faulty(wide_bundle)
    admission.admit(first, wide_bundle)
    admission.admit(second, wide_bundle)
    assert (first.tasks, second.tasks) == ([Task.STYLE, Task.LAYERS], [Task.STYLE])


@pytest.mark.parametrize(("error", "cause"), [(np.nan, "not finite"), (2, "42.1 dB from FP32")])
def test_a_wrong_backend_is_refused_every_time_and_closed(wide_bundle, error, cause):
    for backend in (Faulty(wide_bundle, error), Faulty(wide_bundle, error)):
        with pytest.raises(BackendError, match=cause):
            admission.admit(backend, wide_bundle)
        assert not backend.driver.live


def test_auto_passes_over_a_session_that_opens_and_fails_at_its_first_kernel(
    tiny_bundle, monkeypatch, caplog
):
    def fail(*_):
        raise ort.capi.onnxruntime_pybind11_state.Fail("no kernel image is available")

    kind, ort = onnxruntime_gpu.OnnxRuntimeCudaBackend, onnxruntime_gpu.ort
    monkeypatch.setattr(ort, "get_available_providers", lambda: [onnxruntime_gpu.PROVIDER])
    monkeypatch.setattr(kind, "_open", onnxruntime_gpu.OnnxRuntimeBackend._open)
    monkeypatch.setattr(ort.InferenceSession, "run_with_iobinding", fail)
    monkeypatch.setattr(backends, "BACKENDS", dict(list(backends.BACKENDS.items())[2:]))
    monkeypatch.setattr(backends, "find_spec", lambda _: None)
    assert Translator(tiny_bundle).backend in backends.CPU_BACKENDS
    assert "onnxruntime-cuda cannot run: the GPU failed: no kernel image" in caplog.text


@pytest.mark.parametrize(("seconds", "winner"), [(0.7, "int8"), (0.98, "fp16"), (None, "fp16")])
def test_eight_bits_have_to_open_and_be_faster(wide_bundle, monkeypatch, seconds, winner):
    def open_at(precision):
        if precision == "int8" and not seconds:
            raise BackendError("under 45")
        backend = BackendOnFakeDriver(wide_bundle)
        backend.precision = precision
        return backend

    def seconds_a_batch(backend, bundle, real=admission._seconds_a_batch):
        assert real(backend, bundle) > 0
        return {"fp16": 1, "int8": seconds, "fp8": 0.97}[backend.precision]

    monkeypatch.setattr(admission, "_seconds_a_batch", seconds_a_batch)
    assert admission.fastest_precision(pytest.fail, wide_bundle) == "fp16"  # too narrow to gain
    monkeypatch.setattr(admission, "LEAST_CHANNELS", 32)
    assert admission.fastest_precision(pytest.fail, replace(wide_bundle, ranges={})) == "fp16"
    assert admission.fastest_precision(open_at, wide_bundle) == winner
    assert admission.fastest_precision(pytest.fail, wide_bundle) == winner
