"""Derives, from a bundle's graphs, one ONNX graph for each task that a backend is given."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from engine.bundle.format import Bundle
from engine.bundle.signature import is_output, last_graph, read_graph
from engine.bundle.tasks import Part, Task
from engine.errors import BundleError, one_line

ENCODER = "encoder/"  # prefixes the content encoder's names where it shares a graph


def task_graph(
    bundle: Bundle, task: Task, image_type: np.dtype, part: Part = "whole"
) -> onnx.ModelProto:
    """The graph in standard operators, with its weights, and with only the task's outputs."""
    model = cbin_graph(bundle, task, image_type, part)
    # OpenVINO does not read local functions; it fuses the body of dmit::CBIN by itself.
    passes.InlinePass()(model)
    return pruned_proto(model)


def cbin_graph(bundle: Bundle, task: Task, image_type: np.dtype, part: Part = "whole") -> ir.Model:
    """The same graph with each norm still one `dmit::CBIN` node, for further passes."""
    name = "content_encoder" if part == "content" else last_graph(task)
    model = _load(bundle, name)
    graph = model.graph
    if name == "generator":
        for output in [value for value in graph.outputs if not is_output(task, value.name)]:
            graph.outputs.remove(output)
        passes.RemoveUnusedNodesPass()(model)
        if part == "whole":
            _prepend(_load(bundle, "content_encoder").graph, graph)
    # Every graph starts by casting its image to float, so any type can stand here.
    for image in (value for value in graph.inputs if value.name == "image"):
        image.dtype = ir.DataType.from_numpy(image_type)
    return model


def interpreter_graph(bundle: Bundle) -> onnx.ModelProto:
    """It is no backend's task: it runs once, on the host, after the sentence encoder."""
    return pruned_proto(_load(bundle, "interpreter"))


def pruned_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with unique names, and with only what its outputs need."""
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedFunctionsPass(),  # type: ignore[no-untyped-call]
        passes.RemoveUnusedOpsetsPass(),
        passes.NameFixPass(),
    )(model)
    return ir.to_proto(model)


def _load(bundle: Bundle, name: str) -> ir.Model:
    model = read_graph(bundle, name)
    try:  # onnx's loader refuses external data that lies outside the folder
        onnx.load_external_data_for_model(model, str(bundle.folder))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise BundleError(f"bundle {bundle.folder} is damaged: {one_line(error)}") from error
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            _widen(tensor, model.graph)
    loaded = ir.from_proto(model)
    for node in loaded.graph:
        bias = node.inputs[2] if node.op_type == "Conv" and node.inputs[2:] else None
        if bias and bias.const_value is not None and not bias.const_value.numpy().any():
            node.resize_inputs(2)  # the exporter's zeros for no bias, which would stop a fusion
    return loaded


def _widen(weight: onnx.TensorProto, graph: onnx.GraphProto) -> None:
    """A weight that is stored in FP16 has one use, a cast. Backends expect FP32 weights."""
    (cast,) = (node for node in graph.node if weight.name in node.input)
    values = onnx.numpy_helper.to_array(weight).astype(np.float32)
    weight.CopyFrom(onnx.numpy_helper.from_array(values, cast.output[0]))
    graph.node.remove(cast)


def _prepend(encoder: ir.Graph, generator: ir.Graph) -> None:
    """One graph spares the content a conversion out of the backend's own layout and back."""
    image, content = encoder.inputs.pop(), encoder.outputs.pop()
    content.type = content.shape = None  # now internal, and a later pass may change its type
    nodes, weights = list(encoder), list(encoder.initializers.values())
    encoder.remove(nodes)
    encoder.initializers.clear()
    # Both graphs number their names from zero, and a weight's name keys its calibration range.
    for value in (*weights, *(value for node in nodes for value in node.outputs)):
        value.name = f"{ENCODER}{value.name}"
    for node in nodes:
        node.name = f"{ENCODER}{node.name}"
    for weight in weights:
        generator.register_initializer(weight)
    generator.insert_before(generator[0], nodes)
    for value in list(generator.inputs):
        if value.name in ("image", "content"):
            value.replace_all_uses_with(image if value.name == "image" else content)
            generator.inputs.remove(value)
    generator.inputs.insert(0, image)
