"""Derives, from a bundle's graphs, one ONNX graph for each task that a backend is given."""

import numpy as np
import onnx
import onnx.inliner

from engine.backends.base import Task
from engine.bundle import Bundle
from engine.errors import BundleError, one_line


def task_graph(bundle: Bundle, task: Task, image_type: np.dtype) -> onnx.ModelProto:
    """The graph in standard operators, with its weights, and with only the task's outputs."""
    if task is Task.READ:
        model = _load(bundle, "reader")
    elif task is Task.STYLE:
        model = _load(bundle, "style_encoder")
    else:
        model = _load(bundle, "generator")
        _prepend(_load(bundle, "content_encoder").graph, model.graph)
        _check_vectors(model.graph, bundle)
        names = {output.name for output in model.graph.output}
        _keep_outputs(model.graph, {"frame"} if task is Task.FRAME else names - {"frame"})
    # Every graph starts by casting its image to float, so any type can stand here.
    image = next(value for value in model.graph.input if value.name == "image")
    image.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(image_type)
    # OpenVINO does not read local functions; it fuses the body of dmit::CBIN by itself.
    model = onnx.inliner.inline_local_functions(model)
    try:
        onnx.load_external_data_for_model(model, str(bundle.folder))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise BundleError(f"bundle {bundle.folder} is damaged: {one_line(error)}") from error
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
        tensor.name = f"encoder/{tensor.name}"
    for node in encoder.node:
        node.name = f"encoder/{node.name}"
        for names in (node.input, node.output):
            names[:] = [f"encoder/{name}" if name in private else name for name in names]
    nodes = [*encoder.node, *generator.node]
    inputs = [*encoder.input, *(v for v in generator.input if v.name not in ("content", "image"))]
    generator.initializer.extend(encoder.initializer)
    del generator.node[:], generator.input[:]
    generator.node.extend(nodes)
    generator.input.extend(inputs)


def _keep_outputs(graph: onnx.GraphProto, names: set[str]) -> None:
    for output in [output for output in graph.output if output.name not in names]:
        graph.output.remove(output)
    needed = set(names)
    for node in reversed(list(graph.node)):
        if needed.isdisjoint(node.output):
            graph.node.remove(node)
        else:
            needed.update(node.input)
