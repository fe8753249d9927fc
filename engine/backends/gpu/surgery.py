"""Reads and edits the nodes of an ONNX graph, for the passes that rewrite it for a GPU."""

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx_ir import DataType
from onnx_ir.tape import Tape

from engine.support.arrays import Array

CONVOLUTIONS = ("Conv", "ConvTranspose")


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None, f"{node.name} lacks a required input"
    return value


def known(value: ir.Value) -> Array | None:
    """The contents of a weight or a constant. A value that is computed has none."""
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def norm_operands(norm: ir.Node) -> dict[str, ir.Value]:
    """A `dmit::CBIN` node's inputs, without the single numbers that stand for unused ones."""
    named = {role: operand(norm, i) for i, role in enumerate(("x", "scale", "bias", "residual"))}
    return {
        role: value
        for role, value in named.items()
        if (contents := known(value)) is None or contents.ndim > 1
    }


def channels(feature_map: ir.Value) -> int:
    """Between a convolution and a norm, nothing changes the number of channels."""
    node = producer(feature_map)
    if node.op_type not in CONVOLUTIONS:
        return channels(operand(node))
    if known(kernel := operand(node, 1)) is None:  # it is stored in eight bits
        return len(weight_of(producer(kernel), 0))
    return weight_of(node, 1).shape[int(node.op_type == "ConvTranspose")]


def reflection(node: ir.Node) -> int:
    """The width of the border that `node` reflects around a picture, or 0."""
    if node.op_type != "Pad" or node.attributes.get_string("mode") != "reflect":
        return 0
    pads = weight_of(node, 1).tolist()
    return int(pads[-1]) if pads == [0, 0, pads[-1], pads[-1]] * 2 else 0


def replace_node(node: ir.Node, tape: Tape) -> None:
    """The tape's nodes take the place of `node`, and the last one's output takes its name."""
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(
        node.graph, node, [node], tape.nodes, node.outputs, tape.nodes[-1].outputs
    )


def producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None, f"{value.name} is not computed"
    return node


def weight_of(node: ir.Node, index: int) -> Array:
    contents = known(operand(node, index))
    assert contents is not None, f"input {index} of {node.name} is not constant"
    return contents


def constant(tape: Tape, values: ArrayLike) -> ir.Value:
    return tape.op("Constant", [], {"value": ir.tensor(np.asarray(values))})


def cast(tape: Tape, value: ir.Value, dtype: DataType) -> ir.Value:
    return tape.op("Cast", [value], {"to": int(dtype)})
