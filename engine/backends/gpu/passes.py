"""Rewrites a task's ONNX graph for a GPU, with every tensor's type stated.

Below fp32 the feature maps are half. Pictures, vectors, statistics and the warp stay in FP32.
"""

from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType
from onnx_ir.passes.common import LiftConstantsToInitializersPass
from onnx_ir.tape import Tape

from dmit_core.constants import EPSILON
from engine.backends.gpu.blocks import block_kernel, block_side
from engine.backends.gpu.eight_bits import input_steps
from engine.backends.gpu.qdq import QDQ_OPSET, eight_bit_convolutions, quantize
from engine.backends.gpu.surgery import (
    CONVOLUTIONS,
    cast,
    channels,
    constant,
    known,
    norm_operands,
    operand,
    producer,
    reflection,
    replace_node,
    weight_of,
)
from engine.bundle import Bundle, Manifest
from engine.bundle.graphs import cbin_graph, pruned_proto
from engine.bundle.tasks import DMIT_TASKS, RETOUCH_TASKS, Task

# These run in half precision if their feature maps, which are this many leading inputs, are half.
_FOLLOWERS = {"Add": 2, "AveragePool": 1, "DepthToSpace": 1, "LeakyRelu": 1, "Pad": 1, "Relu": 1}


def gpu_graph(
    bundle: Bundle,
    task: Task,
    image_type: np.dtype,
    precision: str,
    fuse: Callable[[ir.Graph], None] | None = None,
) -> onnx.ModelProto:
    """`fuse` may replace `dmit::CBIN` nodes; those that are left become standard operators."""
    model = cbin_graph(bundle, task, image_type)
    graph = model.graph
    half = precision != "fp32" and task in DMIT_TASKS  # the others are small, and find positions
    quantized = eight_bit_convolutions(graph, input_steps(bundle.ranges, precision))
    _measure_after_cast(graph)
    if task not in RETOUCH_TASKS:
        _simplify_convolutions(graph, bundle.manifest)
    if half:
        _centre_picture(graph)
        _to_half(graph)
    for convolution, (kernel, step) in quantized.items():
        quantize(convolution, kernel, step, precision)
        model.opset_imports[""] = QDQ_OPSET
    if fuse:
        fuse(graph)
    _lower_norms(graph, DataType.FLOAT16 if half else DataType.FLOAT)
    LiftConstantsToInitializersPass(size_limit=0)(model)
    return pruned_proto(model)


def _measure_after_cast(graph: ir.Graph) -> None:
    """TensorRT lets nothing but a cast read uint8, not even `Shape`."""
    image = next(value for value in graph.inputs if value.name == "image")
    if measures := [node for node in image.consumers() if node.op_type == "Shape"]:
        floats = cast(tape := Tape(), image, DataType.FLOAT)
        graph.insert_before(graph[0], tape.nodes)
        for node in measures:
            node.replace_input_with(0, floats)


def _simplify_convolutions(graph: ir.Graph, manifest: Manifest) -> None:
    for node in [node for node in graph if node.op_type == "Conv"]:
        kernel, tape = weight_of(node, 1), Tape()
        if (side := block_side(kernel.shape, manifest)) == 1:
            continue
        inputs = [operand(node), constant(tape, block_kernel(kernel, side))]
        if node.inputs[2:]:
            inputs.append(constant(tape, weight_of(node, 2).repeat(side**2)))
        blocks = tape.op("Conv", inputs, {"strides": [side, side], "pads": node.attributes["pads"]})
        tape.op("DepthToSpace", [blocks], {"blocksize": side, "mode": "CRD"})
        replace_node(node, tape)


def _centre_picture(graph: ir.Graph) -> None:
    """A norm is about to remove the mean anyway, and FP16 would lose a dim picture's detail."""
    features = operand(next(node for node in graph if node.op_type == "CBIN"))
    pad = producer(operand(producer(features)))
    if len(features.consumers()) > 1 or not reflection(pad):
        return
    picture, tape = operand(pad), Tape()
    mean = tape.op("ReduceMean", [picture, constant(tape, [2, 3])])
    pad.replace_input_with(0, tape.op("Sub", [picture, mean]))
    graph.insert_before(pad, tape.nodes)


def _to_half(graph: ir.Graph) -> None:
    halves: set[ir.Value] = set()  # the outputs of the nodes that run in half precision
    casts: dict[ir.Value, ir.Value] = {}  # a value, to its copy in the other precision

    def converted(tape: Tape, value: ir.Value, half: bool) -> ir.Value:
        if (value in halves) == half:
            return value
        if (contents := known(value)) is not None:
            return constant(tape, contents.astype(np.float16))
        if value not in casts:
            casts[value] = cast(tape, value, DataType.FLOAT16 if half else DataType.FLOAT)
        return casts[value]

    for node in [node for node in graph if node.op_type != "Shape"]:  # Shape takes either type
        maps, tape = range(_FOLLOWERS.get(node.op_type, 0)), Tape()
        if node.op_type in CONVOLUTIONS:
            maps = range(len(node.inputs))
        elif node.op_type == "CBIN":
            maps = range(0, 4, 3)  # x and the residual
        elif not all(node.inputs[i] in halves and node.inputs[i] not in casts for i in maps):
            maps = range(0)
        # A graph's outputs are FP32 or bytes, and none comes straight from a feature map.
        assert not (maps and node.outputs[0].is_graph_output())
        for index, value in enumerate(node.inputs):
            if value is not None:
                node.replace_input_with(index, converted(tape, value, index in maps))
        graph.insert_before(node, tape.nodes)
        if maps:
            halves.add(node.outputs[0])


def _lower_norms(graph: ir.Graph, map_type: DataType) -> None:
    """The function's own body builds a scale as large as the picture, and adds unused zeros."""
    for norm in [node for node in graph if node.op_type == "CBIN"]:
        operands, tape = norm_operands(norm), Tape()
        y = cast(tape, operands["x"], DataType.FLOAT)
        if norm.attributes["axis"].as_int() == 2:
            ones = np.ones(channels(operands["x"]), np.float32)
            neutral = constant(tape, ones), constant(tape, 0 * ones)
            y = tape.op("InstanceNormalization", [y, *neutral], {"epsilon": EPSILON})
        else:
            y = _layer_norm(tape, y)
        for role, operator in (("scale", "Mul"), ("bias", "Add")):
            if role in operands:
                y = tape.op(operator, [y, operands[role]])
        if (slope := norm.attributes["slope"].as_float()) != 1:
            y = tape.op("LeakyRelu", [y], {"alpha": slope})
        y = cast(tape, y, map_type)
        if "residual" in operands:
            tape.op("Add", [y, operands["residual"]])
        replace_node(norm, tape)


def _layer_norm(tape: Tape, x: ir.Value) -> ir.Value:
    def mean(values: ir.Value) -> ir.Value:
        """In two steps, since one sum over a whole picture would keep few cores busy."""
        rows = tape.op("ReduceMean", [values, constant(tape, [3])])
        return tape.op("ReduceMean", [rows, constant(tape, [1, 2])])

    centred = tape.op("Sub", [x, mean(x)])
    variance = mean(tape.op("Mul", [centred, centred]))
    padded = tape.op("Add", [variance, constant(tape, np.float32(EPSILON))])
    return tape.op("Div", [centred, tape.op("Sqrt", [padded])])
