"""Each form that a GPU backend gives a network still computes that network."""

import subprocess
import sys
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

pytest.importorskip("triton")

from engine.backends import open_backend
from engine.backends.cuda.compiler import as_tensors, run_in_steps
from engine.backends.cuda.passes import make_fast
from engine.backends.gpu.passes import gpu_graph
from engine.backends.gpu.probes import LEAST_DECIBELS, decibels, probes, reference
from engine.backends.gpu.protocols import Slot
from engine.backends.onnxruntime.cpu import ort
from engine.backends.tensorrt.nodes import FEATURE_MAPS, insert_plugins
from engine.bundle.modules import task_modules
from engine.bundle.signature import Signature
from engine.bundle.tasks import DMIT_TASKS, Layout, Task
from engine.bundle.trained import read_bundle
from tests.gpu.launch import DTYPES, with_triton

UINT8 = np.dtype(np.uint8)


def run_graph(graph, inputs):
    session = ort.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    names = [output.name for output in graph.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


def some_probes(bundle, task, rows):
    side = bundle.manifest.min_size
    inputs = probes(bundle, task, side, side + bundle.manifest.size_multiple)
    return {name: batch[rows] for name, batch in inputs.items()}


@pytest.mark.parametrize("model", ["tiny", "faces"])
@pytest.mark.parametrize(("precision", "least"), [("fp32", 60), ("fp16", LEAST_DECIBELS)])
def test_gpu_graphs_equal_the_bundles(bundles, model, precision, least):
    bundle = bundles[model]
    for task in bundle.manifest.tasks:
        sides = (48, 64) if task in DMIT_TASKS else bundle.manifest.usual_size(task)[::-1]
        graph, inputs = gpu_graph(bundle, task, UINT8, precision), probes(bundle, task, *sides)
        onnx.checker.check_model(graph, full_check=True)
        assert decibels(run_graph(graph, inputs), reference(bundle, task, inputs)) >= least


@pytest.mark.parametrize("model", ["tiny", "faces"])
def test_only_the_feature_maps_are_half(bundles, model):
    graph = gpu_graph(bundles[model], Task.FRAME, UINT8, "fp16")
    graph = onnx.shape_inference.infer_shapes(graph).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    halves = {n.op_type for n in graph.node if types.get(n.output[0]) == onnx.TensorProto.FLOAT16}
    floats = {n.op_type for n in graph.node if types.get(n.output[0]) == onnx.TensorProto.FLOAT}
    assert {"Conv", "ConvTranspose"} <= halves - floats
    assert not halves & {"InstanceNormalization", "ReduceMean", "GridSample", "Gemm", "Tanh"}


def plugin_operator(device, plugin):
    def run(_, *inputs, **attributes):
        """TensorRT would hand over the feature maps with their channels last."""
        assert attributes["aot"] and attributes["plugin_namespace"] == "dmit"
        arrays = []
        for role, array in zip(plugin.inputs, inputs, strict=True):
            assert array.dtype == DTYPES[plugin.types[role]]
            array = array.transpose(0, 2, 3, 1) if role in FEATURE_MAPS else array
            arrays.append(np.ascontiguousarray(array))
        results = with_triton(device, plugin, *arrays)
        return tuple(y if plugin.measures else y.transpose(0, 3, 1, 2) for y in results)

    return type(plugin.name, (OpRun,), {"op_domain": "dmit", "_run": run})


@pytest.mark.parametrize(
    ("model", "task", "rows", "pads"),
    [("tiny", Task.FRAME, [0, 3], 1), ("tiny", Task.STYLE, [0], 1), ("faces", Task.LAYERS, [0], 0)],
)
def test_the_plugin_graph_equals_the_bundles(device, bundles, model, task, rows, pads):
    bundle, plugins = bundles[model], {}
    graph = gpu_graph(bundle, task, UINT8, "fp16", partial(insert_plugins, plugins=plugins))
    operators = Counter(node.op_type for node in graph.graph.node)
    assert operators["Pad"] == pads  # the picture's own; the kernels write every other border
    assert plugins and not operators["InstanceNormalization"] + operators["Sqrt"]
    evaluator = ReferenceEvaluator(
        graph, new_ops=[plugin_operator(device, plugin) for plugin in plugins.values()]
    )
    inputs = some_probes(bundle, task, rows)
    outputs = dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))
    assert decibels(outputs, reference(bundle, task, inputs)) >= LEAST_DECIBELS


@pytest.mark.parametrize(
    ("model", "task", "rows"),
    [("tiny", Task.LAYERS, [0, 3]), ("tiny", Task.STYLE, [0]), ("faces", Task.FRAME, [0])],
)
def test_the_cuda_backends_modules_equal_the_bundles(device, bundles, model, task, rows):
    bundle = bundles[model]
    fast, inputs = read_bundle(bundle), some_probes(bundle, task, rows)
    make_fast(fast, "fp16")
    layouts = Signature(bundle, task).outputs(Layout(inputs["image"].shape, UINT8))
    poison = partial(torch.full, fill_value=255, dtype=torch.uint8, device=device)
    outputs = as_tensors(
        {k: Slot(poison([layout.nbytes]), layout) for k, layout in layouts.items()}
    )
    given = {name: torch.tensor(batch, device=device) for name, batch in inputs.items()}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run_in_steps(task_modules(fast)[task].to(device), given, outputs, step=1)
    pads = sum(event.name == "aten::reflection_pad2d" for event in profile.events())
    assert pads == (task is Task.STYLE)  # the picture's own
    results = {name: tensor.cpu().numpy() for name, tensor in outputs.items()}
    assert decibels(results, reference(bundle, task, inputs)) >= LEAST_DECIBELS


def test_the_cuda_backend_needs_no_onnx_ir():
    code = """
import sys
sys.modules["onnx_ir"] = None
import torch
from engine.backends.cuda.backend import CudaBackend, make_fast, read_bundle
from engine.bundle import open_bundle
make_fast(read_bundle(open_bundle("faces")), "fp16")
torch.cuda.is_available = lambda: sys.exit(0)  # by then it has imported all that it needs
CudaBackend(open_bundle("faces"), "auto")
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def test_the_reference_is_stable_on_flat_frames(bundles):
    """A norm multiplies the noise of a flat layer by 316, so an unstable one would fail engines."""
    for bundle in bundles.values():
        inputs = probes(bundle, Task.LAYERS, 64, 64)
        with closing(open_backend(bundle, "onnxruntime", "fp32")[1]) as other:
            exact = other.run(Task.LAYERS, inputs)
        assert decibels(reference(bundle, Task.LAYERS, inputs), exact) >= 60
