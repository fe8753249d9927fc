"""Derives, from a bundle's graphs, one ONNX graph for each task that a backend is given."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx.inliner

from engine.bundle.format import Bundle
from engine.bundle.tasks import Layout, Layouts, Part, Task
from engine.errors import BundleError, one_line

ENCODER = "encoder/"  # begins the content encoder's names where it shares a graph


def task_graph(
    bundle: Bundle, task: Task, image_type: np.dtype, part: Part = "whole"
) -> onnx.ModelProto:
    """The graph in standard operators, with its weights, and with only the task's outputs."""
    # OpenVINO does not read local functions; it fuses the body of dmit::CBIN by itself.
    return onnx.inliner.inline_local_functions(cbin_graph(bundle, task, image_type, part))


def cbin_graph(
    bundle: Bundle, task: Task, image_type: np.dtype, part: Part = "whole"
) -> onnx.ModelProto:
    """The same with each norm still one `dmit::CBIN` node."""
    model = _outline(bundle, task, part)
    # Every graph starts by casting its image to float, so any type can stand here.
    for image in (value for value in model.graph.input if value.name == "image"):
        image.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(image_type)
    try:
        onnx.load_external_data_for_model(model, str(bundle.folder))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise BundleError(f"bundle {bundle.folder} is damaged: {one_line(error)}") from error
    return model


class Signature:
    """A task's inputs and outputs, for a backend that has to make room for them beforehand."""

    def __init__(self, bundle: Bundle, task: Task) -> None:
        graph = _outline(bundle, task).graph
        self._inputs, self._outputs = list(graph.input), list(graph.output)

    def inputs(self, image: Layout) -> Layouts:
        return _layouts(self._inputs, image) | {"image": image}

    def outputs(self, image: Layout) -> Layouts:
        return _layouts(self._outputs, image)


def _layouts(values: list[onnx.ValueInfoProto], image: Layout) -> Layouts:
    """An axis that is free has the length of the same axis of the image."""
    return {
        value.name: Layout(
            tuple(dim.dim_value or image.shape[axis] for axis, dim in enumerate(kind.shape.dim)),
            onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type),
        )
        for value in values
        for kind in [value.type.tensor_type]
    }


def _outline(bundle: Bundle, task: Task, part: Part = "whole") -> onnx.ModelProto:
    """The task's graph, without its weights."""
    if task is Task.READ:
        return _load(bundle, "reader")
    if task is Task.STYLE:
        return _load(bundle, "style_encoder")
    if part == "content":
        return _load(bundle, "content_encoder")
    model = _load(bundle, "generator")
    if part == "whole":
        _prepend(_load(bundle, "content_encoder").graph, model.graph)
    _check_vectors(model.graph, bundle)
    names = {output.name for output in model.graph.output}
    _keep_outputs(model.graph, {"frame"} if task is Task.FRAME else names - {"frame"})
    return model


def _load(bundle: Bundle, name: str) -> onnx.ModelProto:
    return onnx.load_model(bundle.folder / f"{name}.onnx", load_external_data=False)


def _check_vectors(graph: onnx.GraphProto, bundle: Bundle) -> None:
    """The manifest holds the checksums, so nothing else would notice damage to it."""
    manifest = bundle.manifest
    stated = {"domain": manifest.domain_dim, "style": manifest.style_dim}
    stated |= {"present": manifest.domain_dim} if manifest.edits else {}
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    if stated != {name: dims[1].dim_value for name, dims in shapes.items() if len(dims) == 2}:
        raise BundleError(f"bundle {bundle.folder} is damaged: its manifest is not its graphs'")


def _prepend(encoder: onnx.GraphProto, generator: onnx.GraphProto) -> None:
    """One graph spares the content a trip out of the backend's own layout and back."""
    private = {name for node in encoder.node for name in node.output} - {"content"}
    private |= {tensor.name for tensor in encoder.initializer}
    for tensor in encoder.initializer:
        tensor.name = ENCODER + tensor.name
    for node in encoder.node:
        node.name = ENCODER + node.name
        for names in (node.input, node.output):
            names[:] = [ENCODER + name if name in private else name for name in names]
    nodes = [*encoder.node, *generator.node]
    inputs = [*encoder.input, *(v for v in generator.input if v.name not in ("content", "image"))]
    generator.initializer.extend(encoder.initializer)
    del generator.node[:], generator.input[:]
    generator.node.extend(nodes)
    generator.input.extend(inputs)


def _keep_outputs(graph: onnx.GraphProto, names: set[str]) -> None:
    for output in [output for output in graph.output if output.name not in names]:
        graph.output.remove(output)
    nodes, _ = needed_nodes(graph.node, names)
    del graph.node[:]
    graph.node.extend(nodes)


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: set[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `outputs` depend on, and every value that those read."""
    kept, needed = [], set(outputs)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(node.input)
    return kept[::-1], needed
