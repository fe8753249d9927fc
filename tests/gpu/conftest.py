"""With a GPU these tests run on it. Without one, they interpret the kernels or are skipped."""

import os
from dataclasses import replace
from importlib import import_module

import pytest
import torch

from dmit_core.networks import DMIT
from engine.backends import GPU_BACKENDS
from engine.bundle import Int8Check, open_bundle
from export.bundle import write_bundle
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


@pytest.fixture(scope="session")
def wide_bundle(tiny_model, tmp_path_factory):
    """The tiny one with a bottleneck that eight bits can take, and ranges of ±6."""
    torch.manual_seed(0)
    config = replace(tiny_model.network.config, widths=(8, 8, 32), generator_blocks=1)
    model = replace(tiny_model, network=DMIT(config).eval().requires_grad_(False), size=32)
    peaks = {}
    for name, layer in model.network.named_modules():
        if name.endswith(("first.conv", "second.conv")):
            peaks[f"{name}.weight"] = [[-6.0] * layer.in_channels, [6.0] * layer.in_channels]
    folder = tmp_path_factory.mktemp("wide") / "bundle"
    write_bundle(replace(model, ranges=peaks, int8=Int8Check(1, 0, None)), folder)
    return open_bundle(folder)
