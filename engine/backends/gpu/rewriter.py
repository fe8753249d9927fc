"""Rewrites an ONNX graph node by node."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import NodeProto, helper, numpy_helper

from engine.bundle.graphs import needed_nodes


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Rewriter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._numbers = model, count()
        self.weights = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        self.nodes = list(model.graph.node)
        self.outputs = [value.name for value in model.graph.output]

    def replace_nodes(self) -> Iterator[NodeProto]:
        """Takes the nodes out and gives each in order, for the caller to `keep` or to replace."""
        old, self.nodes = self.nodes, []
        yield from old

    def keep(self, node: NodeProto) -> None:
        self.nodes.append(node)

    def add(self, operator: str, *inputs: str, output: str = "", **settings: Any) -> str:
        name = f"{operator}/{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **settings))
        return output or name

    def constant(self, values: ArrayLike) -> str:
        name = f"constant/{next(self._numbers)}"
        self.weights[name] = np.asarray(values)
        return name

    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.nodes for name in node.output}

    def channels(self) -> dict[str, int]:
        """Of each feature map. Between a convolution and a norm, nothing changes their number."""
        channels = {}
        for node in self.nodes:
            if node.op_type in ("Conv", "ConvTranspose"):
                axis = int(node.op_type == "ConvTranspose")
                channels[node.output[0]] = self.weights[node.input[1]].shape[axis]
            elif node.input and node.input[0] in channels:
                channels[node.output[0]] = channels[node.input[0]]
        return channels

    def reflection(self, node: NodeProto) -> int:
        """The width of the border that `node` reflects around a picture, or 0."""
        if node.op_type != "Pad" or attributes(node).get("mode") != b"reflect":
            return 0
        pads = self.weights[node.input[1]].tolist()
        return int(pads[-1]) if pads == [0, 0, pads[-1], pads[-1]] * 2 else 0

    def finish(self) -> onnx.ModelProto:
        """The model, with only the nodes and weights that its outputs need."""
        nodes, needed = needed_nodes(self.nodes, set(self.outputs))
        model, old = onnx.ModelProto(), self._model.graph
        model.ir_version = self._model.ir_version
        domains = {node.domain for node in nodes}
        model.opset_import.extend(o for o in self._model.opset_import if o.domain in domains)
        weights = [numpy_helper.from_array(v, k) for k, v in self.weights.items() if k in needed]
        model.graph.CopyFrom(helper.make_graph(nodes, old.name, old.input, old.output, weights))
        return model
