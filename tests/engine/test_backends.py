import subprocess
import sys

import numpy as np
import pytest
import torch

from engine import BackendError, Translator, UsageError, backends
from engine.backends import CPU_BACKENDS, GPU_BACKENDS, libcuda
from engine.backends.libcuda import Gpu
from engine.backends.libraries import import_openvino, openvino_core
from engine.backends.onnxruntime.cpu import ort
from engine.backends.onnxruntime.gpu import OnnxRuntimeCudaBackend
from engine.backends.openvino.passes import rewrite_layers
from engine.bundle import bundled_models, open_bundle
from engine.bundle.graphs import ENCODER, task_graph
from engine.bundle.modules import ContentGraph, GeneratorGraph, StyleGraph
from engine.bundle.tasks import Task
from tests.gpu.interpreter import GPU, NO_GPU
from tests.helpers import noise, psnr, worst

without_gpu = pytest.mark.skipif(GPU is not None, reason="needs a machine with no GPU")


def in_pytorch(model, images):
    _, height, width, _ = images.shape
    extra = [(0, max(16 - side, -side % 4)) for side in (height, width)]
    padded = torch.tensor(np.pad(images, [(0, 0), *extra, (0, 0)], mode="reflect"))
    content, style = ContentGraph(model)(padded)["content"], StyleGraph(model)(padded)["style"]
    winter = torch.tensor([[0.0, 1.0]] * len(images))
    return GeneratorGraph(model)(content, winter, style)["colour"].numpy()[:, :height, :width]


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("size", [(32, 48), (37, 50), (8, 8)])
def test_backends_match_pytorch(tiny_model, tiny_bundle, backend, batch, size):
    images = noise(batch, *size, 3)
    with Translator(tiny_bundle, backend=backend, precision="fp32") as translator:
        result = translator.translate(images, domain="winter")
    assert (result.shape, result.dtype) == (images.shape, np.uint8)
    assert worst(result, in_pytorch(tiny_model, images)) <= 0.55  # rounding, and FP32's noise


@without_gpu
def test_the_default_path_is_within_40_db_of_fp32(tiny_model, tiny_bundle, portrait):
    images = portrait[None, 100:356, 130:386]
    with Translator(tiny_bundle) as translator:
        assert translator.backend == "openvino"
        result = translator.translate(images, domain="winter")
    assert psnr(result, in_pytorch(tiny_model, images)) >= 40


def test_backends_agree_on_faces(faces, portrait):
    with Translator(backend="onnxruntime", face_detector="cascade") as other:
        for region in ("faces", "frame"):
            results = (t.translate(portrait, domain="smile", region=region) for t in (faces, other))
            assert psnr(*results) > 60


@without_gpu
def test_a_warp_keeps_its_positions_in_half_precision(faces):
    """BF16 cannot tell columns 600 and 601 apart, and noise shows any miss."""
    image, options = noise(64, 1024, 3), {"domain": "smile", "region": "frame"}
    with Translator(precision="auto") as translator:
        assert psnr(*(t.translate(image, **options) for t in (faces, translator))) >= 38


@pytest.mark.parametrize(
    ("kernel_shape", "size", "pooled", "expected"),
    [
        ((128, 136, 3, 3), (32, 32), False, "MatMul"),
        ((128, 128, 3, 3), (33, 38), False, "MatMul"),
        ((3, 16, 7, 7), (12, 20), False, "Transpose"),
        ((8, 4, 3, 3), (9, 14), True, "Convolution"),
    ],
)
def test_rewritten_convolutions_equal_the_plain_ones(kernel_shape, size, pooled, expected):
    ov, rng = import_openvino(), np.random.default_rng(0)
    ops, pad = ov.opset13, kernel_shape[-1] // 2
    x = rng.standard_normal((1, kernel_shape[1], *size), np.float32)
    kernel = rng.standard_normal(kernel_shape, np.float32) / np.float32(
        np.prod(kernel_shape[1:]) ** 0.5
    )
    parameter, pads = ops.parameter(x.shape, np.float32), np.array([0, 0, pad, pad])
    padded = ops.pad(parameter, pads, pads, "reflect")
    y = ops.convolution(padded, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    exact = torch.nn.functional.pad(torch.tensor(x).double(), [pad] * 4, "reflect")
    exact = torch.conv2d(exact, torch.tensor(kernel).double())
    if pooled:
        y = ops.avg_pool(y, [2, 2], [0, 0], [0, 0], [2, 2], True)
        exact = torch.nn.functional.avg_pool2d(exact, 2)
    model = ov.Model([y], [parameter])
    rewrite_layers(model, "fp32")
    operators = {node.get_type_name() for node in model.get_ops()}
    assert expected in operators and "AvgPool" not in operators
    result = openvino_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]
    assert worst(result, exact.numpy()) < 1e-4  # of values near 1


@pytest.mark.parametrize("model", bundled_models())
def test_every_calibration_range_still_names_a_weight(model):
    """A range whose weight was renamed would leave its layer in floats, and nothing would fail."""
    bundle, kernels = open_bundle(model), set()
    for task in (Task.STYLE, Task.FRAME):
        graph = task_graph(bundle, task, np.dtype(np.uint8)).SerializeToString()
        kernels |= {
            node.input_value(1).get_node().get_friendly_name().removeprefix(ENCODER)
            for node in openvino_core().read_model(graph).get_ops()
            if node.get_type_name().startswith("Convolution")
        }
    assert bundle.ranges and bundle.ranges.keys() <= kernels


@without_gpu
def test_auto_says_when_it_passes_a_backend_over(tiny_bundle, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "engine.backends.openvino.backend", None)
    assert Translator(tiny_bundle).backend == "onnxruntime"
    assert "openvino cannot run" in caplog.text
    with pytest.raises(BackendError, match="openvino cannot run"):
        Translator(tiny_bundle, backend="openvino")


@without_gpu
def test_with_no_gpu_auto_is_silent_and_loads_no_gpu_library():
    code = """
import logging, sys
from engine import Translator
logging.basicConfig(level="DEBUG")
print(Translator().backend, *sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    backend, *loaded = result.stdout.split()
    assert (backend, result.stderr) == ("openvino", "")
    assert not {"torch", "triton", "pycuda", "tensorrt", "tensorrt_rtx"} & set(loaded)


@without_gpu
@pytest.mark.parametrize("backend", GPU_BACKENDS)
def test_a_gpu_backend_by_name_never_runs_on_the_cpu(cli, backend):
    status, errors, _ = cli("--domain", "smile", "--backend", backend)
    assert (status, errors) == (1, [f"error: {backend} cannot run: {NO_GPU}"])


@without_gpu
def test_auto_says_why_it_passes_a_gpu_over(tiny_bundle, monkeypatch, caplog):
    """Only the driver's answer is faked: each library really cannot run here."""
    monkeypatch.setattr(backends, "find_gpu", lambda: Gpu("a GPU", 89))
    assert Translator(tiny_bundle).backend == "openvino"
    cuda, onnxruntime, tensorrt = sorted(caplog.messages)
    assert tensorrt.startswith("tensorrt cannot run")
    assert cuda.startswith("cuda cannot run: PyTorch")
    assert onnxruntime.startswith("onnxruntime-cuda cannot run")


def test_auto_says_when_the_driver_is_broken(tiny_bundle, monkeypatch, caplog):
    class Mismatched:
        def __getattr__(self, function):
            return lambda *_: 803

    monkeypatch.setattr(libcuda, "_driver", Mismatched)
    assert Translator(tiny_bundle).backend == "openvino"
    assert "the GPU cannot be used: cuInit failed with 803" in caplog.text


@without_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnxruntime_fails_loudly_when_it_lands_on_the_cpu(tiny_bundle, monkeypatch):
    """As onnxruntime-gpu does without CUDA's libraries, it lists the provider and then drops it."""
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(BackendError, match="CUDA provider did not"):
        OnnxRuntimeCudaBackend(open_bundle(tiny_bundle), "auto")


@pytest.mark.skipif(sys.platform != "linux", reason="only there does OpenVINO set a signal stack")
def test_signals_are_safe_after_translators_are_freed_out_of_order():
    code = """
import ctypes, gc
from engine import Translator
def signal_stack():
    stack = (ctypes.c_size_t * 3)()
    ctypes.CDLL(None).sigaltstack(None, stack)
    return stack[0]
first = Translator(backend="openvino")
before = signal_stack()
second = Translator(backend="openvino")
del first
gc.collect()
assert signal_stack() == before
del second
gc.collect()
assert signal_stack() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_precision_is_never_swapped_for_another(tiny_bundle):
    with pytest.raises(BackendError, match="fp32 only"):
        Translator(tiny_bundle, backend="onnxruntime", precision="bf16")
    with pytest.raises(UsageError, match="unknown precision 'fp4'"):
        Translator(tiny_bundle, precision="fp4")
    if "BF16" in openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        assert Translator(tiny_bundle, precision="bf16").precision == "bf16"
    else:
        with pytest.raises(BackendError, match="no bf16"):
            Translator(tiny_bundle, precision="bf16")


def test_many_sizes_share_one_graph_and_give_the_same_pictures(tiny_bundle, tmp_path, monkeypatch):
    pictures = [noise(32, 32 + 8 * number, 3) for number in range(8)]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    options = {"domain": "winter", "style": "random", "seed": 0}
    with Translator(tiny_bundle, backend="openvino", precision="fp32") as translator:
        *_, last = translator.stream(pictures, temporal=False, **options)
    assert len(list(tmp_path.rglob("*.blob"))) == 3
    with Translator(tiny_bundle, backend="openvino", precision="fp32") as translator:
        assert worst(translator.translate(pictures[-1], **options), last) <= 1
