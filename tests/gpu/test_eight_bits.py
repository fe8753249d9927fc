"""INT8 and FP8 in the bottleneck: the kernels, the `cuda` backend's modules, and the graphs."""

import json
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

pytest.importorskip("triton")

from dmit_core.kernel_norm import KernelNorm, in_eight_bits
from engine import BackendError
from engine.backends.cuda.eight_bit_conv import EightBitConv
from engine.backends.cuda.passes import make_fast
from engine.backends.gpu.eight_bits import FORMATS, check_support, input_steps, quantized_kernel
from engine.backends.gpu.passes import gpu_graph
from engine.backends.gpu.probes import LEAST_DECIBELS, decibels, probes, reference
from engine.backends.tensorrt.nodes import insert_plugins
from engine.bundle import open_bundle
from engine.bundle.modules import task_modules
from engine.bundle.tasks import Task
from engine.bundle.trained import read_bundle
from tests.gpu.cases import assert_rounded, exact, operands
from tests.gpu.interpreter import GPU
from tests.gpu.launch import EIGHT_BITS, measure_and_apply, with_triton
from tests.gpu.test_networks import UINT8, plugin_operator, some_probes

# Random weights amplify noise as trained ones do not. A wrong scale or tap gives under 25 dB.
LEAST_WITH_RANDOM_WEIGHTS = {"int8": 42, "fp8": 38}


@pytest.fixture(params=FORMATS)
def precision(request):
    if GPU and GPU.capability < FORMATS[request.param].least_capability:
        pytest.skip(f"this GPU has no {request.param}")
    return request.param


def test_the_norm_rounds_to_the_nearest_and_saturates(device, precision):
    plugin = next(plugin for plugin in EIGHT_BITS.values() if plugin.eight_bits == precision)
    peak = FORMATS[precision].peak
    given = operands((2, 7, 9, plugin.variant.channels)) | {"step": np.float32([2 / peak])}
    outputs, used = measure_and_apply(partial(with_triton, device), plugin, given)
    step = used.pop("step")
    expected = exact(plugin.variant, **used)
    units = (expected / step).clip(-peak, peak)
    # FP8 has three bits after the first, and so is within a sixteenth.
    allowed = 0.501 if precision == "int8" else np.maximum(np.abs(units) / 15.9, 2**-9)
    assert (np.abs(outputs[-1].astype(float) - units) <= allowed).all()
    assert (units == peak).any()
    if "y" in plugin.outputs:
        assert_rounded(outputs[0], expected)


@pytest.mark.parametrize(
    ("shape", "padding"), [((2, 32, 5, 7), "reflect"), ((2, 96, 11, 18), "zeros")]
)
def test_the_convolution_is_exact_on_its_eight_bit_operands(device, precision, shape, padding):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(shape[1], shape[1], 3, bias=False).requires_grad_(False)
    step, norm = 4 / FORMATS[precision].peak, KernelNorm(0.2)
    convolution = EightBitConv(plain, precision, step).to(device)
    norm.border = int(padding == "reflect")
    norm.quantize(convolution.dtype, step, keeps_floats=False)
    x = norm.to(device)(torch.randn(shape, device=device).half())
    values, units = quantized_kernel(plain.weight.numpy(), precision)
    kernel = torch.tensor(values.astype(float) * units[:, None, None, None])
    inputs = step * in_eight_bits(x).cpu().double().permute(0, 3, 1, 2)
    expected = torch.conv2d(inputs, kernel, padding=1 - norm.border)
    assert (kernel - plain.weight).std() < 0.03 * plain.weight.std()
    y = convolution(x)
    np.testing.assert_allclose(y.cpu(), expected, rtol=2e-3, atol=2e-3)
    variance, mean = torch.var_mean(y.cpu().double(), (2, 3), correction=0)
    moments = torch.stack([mean, variance * shape[2] * shape[3]], dim=1)
    np.testing.assert_allclose(y.moments[:, 0].cpu(), moments, rtol=1e-4, atol=1e-5)


def test_the_cuda_backends_modules_are_near_fp32(device, wide_bundle, precision):
    fast, inputs = read_bundle(wide_bundle), some_probes(wide_bundle, Task.LAYERS, [0])
    make_fast(fast, precision)
    layers = list(fast.network.modules())
    assert sum(isinstance(layer, EightBitConv) for layer in layers) == 4
    assert sum(not getattr(layer, "writes_floats", True) for layer in layers) == 2
    given = {name: torch.tensor(batch, device=device) for name, batch in inputs.items()}
    colour = task_modules(fast)[Task.LAYERS].to(device)(**given)["colour"].cpu().numpy()
    score = decibels({"colour": colour}, reference(wide_bundle, Task.LAYERS, inputs))
    assert score >= LEAST_WITH_RANDOM_WEIGHTS[precision]


@pytest.mark.parametrize("fusion", ["native", "plugin"])
def test_the_quantized_graphs_are_near_fp32(device, wide_bundle, precision, fusion):
    plugins = {}
    fuse = partial(insert_plugins, plugins=plugins) if fusion == "plugin" else None
    graph = gpu_graph(wide_bundle, Task.LAYERS, UINT8, precision, fuse)
    operators = Counter(node.op_type for node in graph.graph.node)
    assert operators["DequantizeLinear"] == 8
    assert operators["QuantizeLinear"] == (0 if fuse else 4)  # the fused norm writes the eight bits
    if not fuse:
        onnx.checker.check_model(graph, full_check=True)
    evaluator = ReferenceEvaluator(
        graph, new_ops=[plugin_operator(device, plugin) for plugin in plugins.values()]
    )
    inputs = some_probes(wide_bundle, Task.LAYERS, [0])
    outputs = dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))
    score = decibels(outputs, reference(wide_bundle, Task.LAYERS, inputs))
    assert score >= LEAST_WITH_RANDOM_WEIGHTS[precision]


def test_a_bundled_model_validates_in_int8(device):
    bundle = open_bundle("seasons")
    fast, inputs = (
        read_bundle(bundle),
        {name: batch[:1] for name, batch in probes(bundle, Task.FRAME, 32, 32).items()},
    )
    make_fast(fast, "int8")
    assert len(input_steps(bundle.ranges, "int8")) == 10
    given = {name: torch.tensor(batch, device=device) for name, batch in inputs.items()}
    frame = task_modules(fast)[Task.FRAME].to(device)(**given)["frame"].cpu().numpy()
    assert decibels({"frame": frame}, reference(bundle, Task.FRAME, inputs)) >= LEAST_DECIBELS


def test_what_cannot_have_eight_bits_is_told_why(wide_bundle):
    narrow = {"generator.blocks.0.first.conv.weight": [[0.0] * 16, [1.0] * 16]}
    for ranges, capability, cause in (
        ({}, 90, "--calibrate"),
        (narrow, 90, "multiple of 32"),
        (wide_bundle.ranges, 86, "capability 89, not 86"),
    ):
        with pytest.raises(BackendError, match=cause):
            check_support(ranges, "fp8", capability)


def compile_for_gpus():
    """Prints, for each kernel, the eight-bit instructions in its PTX and its shared memory."""
    import re

    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from engine.backends.cuda.eight_bit_conv import LARGE, SMALL, convolve
    from engine.backends.tensorrt.ptx import POINTERS, compile_plugin

    found = {}
    for name, plugin in EIGHT_BITS.items():
        text = compile_plugin(plugin, 89).text
        found[name] = re.findall(r"\.param \.\w(\d+)", text.partition(")")[0])
    for precision, capability, border, tiling in (
        ("int8", 90, 0, SMALL),
        ("fp8", 90, 1, LARGE),
        ("int8", 80, 0, SMALL),
        ("fp8", 89, 1, SMALL),
    ):
        (rows, columns, outputs, warps, stages), kind = tiling, POINTERS[precision][1:]
        blocks = f"{kind}[1,{rows},{columns},128]", f"{kind}[{outputs},128]"
        kinds = [f"tensordesc<{b}>" for b in (*blocks, f"fp16[1,{rows},{columns},{outputs}]")]
        kinds += ["*fp32"] * 2 + ["i32"] * 2 + ["constexpr"] * 2
        constants = {"CHANNELS": 256, "BORDER": border}
        aligned = {(index,): [["tt.divisibility", 16]] for index in (3, 4)}
        signature = dict(zip(convolve.arg_names, kinds, strict=True))
        kernel = triton.compile(
            ASTSource(convolve, signature, constants, aligned),
            GPUTarget("cuda", capability, 32),
            {"num_warps": warps, "num_stages": stages},
        )
        products = set(re.findall(r"\b(?:wg)?mma\S*\.(?:s8|e4m3)\S*", kernel.asm["ptx"]))
        is_pipelined = "cp.async" in kernel.asm["ptx"]
        found[f"{precision} {capability}"] = sorted(products), is_pipelined, kernel.metadata.shared
    print(json.dumps(found))


def test_the_kernels_compile_to_tensor_core_instructions():
    """In another process, since one that interprets the kernels cannot also compile them."""
    code = "import os, tests.gpu.interpreter; os.environ.pop('TRITON_INTERPRET', None)\n"
    code += "from tests.gpu.test_eight_bits import compile_for_gpus; compile_for_gpus()"
    root = Path(__file__).parents[2]
    found = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=root))
    assert found.pop("int8 alone") == ["64"] * 4 + ["32"] * 2 + ["64"]
    assert found.pop("fp8 beside fp16") == ["64"] * 4 + ["32"] * 2 + ["64"] * 2
    for name, (products, is_pipelined, shared_bytes) in found.items():
        is_hopper = name.endswith("90")
        assert products and all(p.startswith("wgmma") == is_hopper for p in products), name
        assert is_pipelined >= is_hopper and shared_bytes <= (220 if is_hopper else 64) * 1024, name
