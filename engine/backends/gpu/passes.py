"""A task's ONNX graph as a GPU should run it, with every tensor's type stated.

At fp16 the feature maps are half. Pictures, vectors, statistics and the warp stay in FP32.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from dmit_core.constants import EPSILON
from engine.backends.gpu.blocks import block_kernel, block_side
from engine.backends.gpu.rewriter import Rewriter, attributes
from engine.bundle import Bundle, Manifest
from engine.bundle.graphs import cbin_graph
from engine.bundle.tasks import Task

# These stay in half precision when the feature maps that they are given are.
_FOLLOWERS = {"Add": 2, "AveragePool": 1, "DepthToSpace": 1, "LeakyRelu": 1, "Pad": 1, "Relu": 1}


def gpu_graph(
    bundle: Bundle,
    task: Task,
    image_type: np.dtype,
    precision: str,
    fuse: Callable[[Rewriter], None] | None = None,
) -> onnx.ModelProto:
    """`fuse` may replace `dmit::CBIN` nodes; those that are left become standard operators."""
    graph = Rewriter(cbin_graph(bundle, task, image_type))
    half = precision == "fp16" and task is not Task.READ  # the reader is too small to gain
    _simplify_convolutions(graph, bundle.manifest)
    if half:
        _centre_picture(graph)
        _to_half(graph)
    if fuse:
        fuse(graph)
    _lower_norms(graph, TensorProto.FLOAT16 if half else TensorProto.FLOAT)
    return graph.finish()


def norm_operands(graph: Rewriter, node: NodeProto) -> dict[str, str]:
    """A `dmit::CBIN` node's inputs, without the single numbers that stand for unused ones."""
    named = zip(("x", "scale", "bias", "residual"), node.input, strict=True)
    return {
        role: name
        for role, name in named
        if name not in graph.weights or graph.weights[name].ndim > 1
    }


def _simplify_convolutions(graph: Rewriter, manifest: Manifest) -> None:
    for node in graph.replace_nodes():
        if node.op_type != "Conv":
            graph.keep(node)
            continue
        if node.input[2:] and not np.any(graph.weights.get(node.input[2], 1)):
            del node.input[2]  # the exporter's zeros for no bias
        x, kernel, bias = node.input[0], graph.weights[node.input[1]], node.input[2:]
        if (side := block_side(kernel.shape, manifest)) == 1:
            graph.keep(node)
            continue
        weights = [block_kernel(kernel, side), *(graph.weights[b].repeat(side**2) for b in bias)]
        settings = {"strides": [side, side], "pads": attributes(node)["pads"]}
        blocks = graph.add("Conv", x, *map(graph.constant, weights), **settings)
        graph.add("DepthToSpace", blocks, output=node.output[0], blocksize=side, mode="CRD")


def _centre_picture(graph: Rewriter) -> None:
    """A norm is about to remove the mean anyway, and FP16 would lose a dim picture's detail."""
    producers = graph.producers()
    norm = next(node for node in graph.nodes if node.op_type == "CBIN")
    convolution = producers[norm.input[0]]
    pad = producers[convolution.input[0]]
    has_other_users = sum(norm.input[0] in node.input for node in graph.nodes) > 1
    if has_other_users or not graph.reflection(pad):
        return
    for node in graph.replace_nodes():
        if node is pad:
            mean = graph.add("ReduceMean", pad.input[0], graph.constant([2, 3]))
            pad.input[0] = graph.add("Sub", pad.input[0], mean)
        graph.keep(node)


def _to_half(graph: Rewriter) -> None:
    halves: dict[str, str] = {}  # a value's name, to the name of its half version
    only_half: set[str] = set()

    def as_half(name: str) -> str:
        if name in graph.weights:
            return graph.constant(graph.weights[name].astype(np.float16))
        if name not in halves:
            halves[name] = graph.add("Cast", name, to=TensorProto.FLOAT16)
        return halves[name]

    def as_float(name: str) -> None:
        if name in only_half:
            only_half.remove(name)
            graph.add("Cast", halves[name], output=name, to=TensorProto.FLOAT)

    for node in graph.replace_nodes():
        maps = range(_FOLLOWERS.get(node.op_type, 0))
        if node.op_type in ("Conv", "ConvTranspose"):
            maps = range(len(node.input))
        elif node.op_type == "CBIN":
            maps = range(0, 4, 3)  # x and the residual
        elif node.op_type == "Shape":
            node.input[0] = halves.get(node.input[0], node.input[0])
        elif not all(node.input[index] in only_half for index in maps):
            maps = range(0)
        for index, name in enumerate(node.input):
            if index in maps:
                node.input[index] = as_half(name)
            else:
                as_float(name)
        if maps:
            only_half.add(name := node.output[0])
            node.output[0] = halves[name] = f"{name}/half"
        graph.keep(node)
    for name in graph.outputs:
        as_float(name)


def _lower_norms(graph: Rewriter, map_type: int) -> None:
    """The function's own body builds a scale as large as the picture, and adds unused zeros."""
    channels = graph.channels()
    for node in graph.replace_nodes():
        if node.op_type != "CBIN":
            graph.keep(node)
            continue
        operands, settings = norm_operands(graph, node), attributes(node)
        y = graph.add("Cast", operands["x"], to=TensorProto.FLOAT)
        if settings["axis"] == 2:
            ones = np.ones(channels[operands["x"]], np.float32)
            neutral = graph.constant(ones), graph.constant(0 * ones)
            y = graph.add("InstanceNormalization", y, *neutral, epsilon=EPSILON)
        else:
            y = _layer_norm(graph, y)
        for role, operator in (("scale", "Mul"), ("bias", "Add")):
            if role in operands:
                y = graph.add(operator, y, operands[role])
        if settings["slope"] != 1:
            y = graph.add("LeakyRelu", y, alpha=settings["slope"])
        y = graph.add("Cast", y, to=map_type)
        if "residual" in operands:
            graph.add("Add", y, operands["residual"])
        graph.nodes[-1].output[0] = node.output[0]


def _layer_norm(graph: Rewriter, x: str) -> str:
    def mean(values: str) -> str:
        """In two steps, since one sum over a whole picture would keep few cores busy."""
        rows = graph.add("ReduceMean", values, graph.constant([3]))
        return graph.add("ReduceMean", rows, graph.constant([1, 2]))

    centred = graph.add("Sub", x, mean(x))
    variance = mean(graph.add("Mul", centred, centred))
    deviation = graph.add("Sqrt", graph.add("Add", variance, graph.constant(np.float32(EPSILON))))
    return graph.add("Div", centred, deviation)
