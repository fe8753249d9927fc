"""Every graph keeps to the types that NVIDIA documents for TensorRT's operators.

TensorRT-RTX builds some graphs that break them, so its builds do not show this.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto as Type

from engine.backends.gpu.passes import gpu_graph
from engine.bundle.graphs import task_graph
from engine.bundle.tasks import GENERATING_TASKS, Task

FLOATS = {Type.FLOAT, Type.FLOAT16}
NUMBERS = FLOATS | {Type.INT32, Type.INT64}
QUANTIZED = {Type.INT8, Type.FLOAT8E4M3FN}
# What each operator's data can be, from docs/operators.md of onnx-tensorrt.
RULES = {
    operator: types
    for types, operators in (
        (
            FLOATS,
            "Atan AveragePool BatchNormalization Ceil Clip Conv ConvTranspose Cos CumSum Einsum Exp"
            " Floor Gemm GridSample InstanceNormalization LayerNormalization LeakyRelu Log"
            " LpNormalization MatMul MaxPool Pow QuantizeLinear Reciprocal Resize Round Sigmoid Sin"
            " Softmax Softplus Sqrt Tanh",
        ),
        (
            NUMBERS,
            "Abs Add ArgMax ArgMin DepthToSpace Div Equal Greater GreaterOrEqual Less LessOrEqual"
            " Max Min Mod Mul Neg Pad Range ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd"
            " ReduceSum Relu Sign Sub",
        ),
        (
            NUMBERS | {Type.BOOL},
            "Concat ConstantOfShape Expand Flatten Gather GatherElements GatherND Identity Reshape"
            " ScatterND Shape Slice Split Squeeze Tile Transpose Unsqueeze Where",
        ),
        (NUMBERS | {Type.BOOL, Type.UINT8}, "Cast"),
        ({Type.BOOL}, "And Not Or"),
        (QUANTIZED, "DequantizeLinear"),
    )
    for operator in operators.split()
}


def violations(model):
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    values = *graph.input, *graph.value_info, *graph.output
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    ends, found = {value.name for value in (*graph.input, *graph.output)}, set()
    for node in graph.node:
        if node.op_type == "Constant":
            continue
        if (kind := types[node.input[0]]) not in RULES[node.op_type]:
            found.add(f"{node.op_type} of {Type.DataType.Name(kind)}")
        # uint8 is for a network's own inputs and outputs, and converts only to and from floats.
        sides = {types[name] for name in (*node.input, *node.output) if name}
        inner = {types[name] for name in node.output if name and name not in ends}
        if Type.UINT8 in inner or (Type.UINT8 in sides and not sides - {Type.UINT8} <= FLOATS):
            found.add(f"{node.op_type} with UINT8")
    return found


@pytest.mark.parametrize("model", ["tiny", "faces"])
@pytest.mark.parametrize(("image_type", "precision"), [("uint8", "fp16"), ("float32", "fp32")])
def test_every_task(bundles, model, image_type, precision):
    for task in (bundle := bundles[model]).manifest.tasks:
        assert not violations(gpu_graph(bundle, task, np.dtype(image_type), precision)), task


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_eight_bits(bundles, precision):
    for task in GENERATING_TASKS:
        assert not violations(gpu_graph(bundles["faces"], task, np.dtype(np.uint8), precision))


def test_the_reader_as_it_is_stored_would_break_them(bundles):
    stored = task_graph(bundles["faces"], Task.READ, np.dtype(np.uint8))
    assert "Shape of UINT8" in violations(stored)
