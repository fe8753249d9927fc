"""With a GPU these tests run on it. Without one, they interpret the kernels or are skipped."""

import os
from importlib import import_module

import pytest

from engine.backends import GPU_BACKENDS
from engine.bundle import open_bundle
from tests.gpu.interpreter import GPU, NO_GPU

REQUIRED = os.environ.get("DMIT_REQUIRE_GPU") == "1"


@pytest.fixture(scope="session")
def gpu():
    if GPU is None:
        (pytest.fail if REQUIRED else pytest.skip)(f"needs a GPU: {NO_GPU}")
    return GPU


@pytest.fixture(scope="session")
def device(request):
    """Where Triton runs the kernels."""
    pytest.importorskip("triton")
    return "cuda" if (GPU or REQUIRED) and request.getfixturevalue("gpu") else "cpu"


def require_library(backend):
    """`cuda` is always tested. The others are where their libraries are installed."""
    if backend == "tensorrt":
        pytest.importorskip("pycuda.driver")
        pytest.importorskip("engine.backends.tensorrt.library", reason="needs TensorRT")
    elif backend == "onnxruntime-cuda":
        ort = import_module("engine.backends.onnxruntime.cpu").ort
        if "CUDAExecutionProvider" not in ort.get_available_providers():
            pytest.skip("needs onnxruntime-gpu")


@pytest.fixture(scope="session", params=GPU_BACKENDS)
def gpu_backend(gpu, request):
    require_library(request.param)
    return request.param


@pytest.fixture(scope="session")
def bundles(tiny_bundle):
    """One that generates whole pictures and reflects, as the paper's does, and one that edits."""
    return {"tiny": open_bundle(tiny_bundle), "faces": open_bundle("faces")}
