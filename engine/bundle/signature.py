"""Reads the inputs and outputs of a bundle's graphs. It needs onnx, but not onnx_ir."""

from collections.abc import Iterable

import onnx

from engine.bundle.format import Bundle
from engine.bundle.tasks import RETOUCH_TASKS, Layout, Layouts, Task
from engine.errors import BundleError


class Signature:
    """A task's inputs and outputs, for a backend that has to allocate them beforehand."""

    def __init__(self, bundle: Bundle, task: Task) -> None:
        graph = read_graph(bundle, last_graph(task)).graph
        self._vectors = _declared(v for v in graph.input if v.name not in ("image", "content"))
        self._outputs = _declared(v for v in graph.output if is_output(task, v.name))

    def inputs(self, image: Layout) -> Layouts:
        return {"image": image} | _layouts(self._vectors, image)

    def outputs(self, image: Layout) -> Layouts:
        return _layouts(self._outputs, image)


def last_graph(task: Task) -> str:
    """The name of the bundle's graph that gives the task's outputs."""
    if task in RETOUCH_TASKS:
        return task.name.lower()
    names = {Task.READ: "reader", Task.RECOGNISE: "recogniser", Task.STYLE: "style_encoder"}
    return names.get(task, "generator")


def is_output(task: Task, name: str | None) -> bool:
    """`Task.FRAME` gives only the finished frame. Other tasks give all their graph's others."""
    return (name == "frame") == (task is Task.FRAME)


def read_graph(bundle: Bundle, name: str) -> onnx.ModelProto:
    """One of the bundle's ONNX files, without its external weights."""
    model = onnx.load_model(bundle.folder / f"{name}.onnx", load_external_data=False)
    if name == "generator":
        _check_vectors(model.graph, bundle)
    return model


def _check_vectors(graph: onnx.GraphProto, bundle: Bundle) -> None:
    """The manifest holds the checksums, so nothing else would notice damage to it."""
    manifest = bundle.manifest
    stated = {"domain": manifest.domain_dim, "style": manifest.style_dim}
    stated |= {"present": manifest.domain_dim} if manifest.edits else {}
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    if stated != {name: dims[1].dim_value for name, dims in shapes.items() if len(dims) == 2}:
        raise BundleError(f"bundle {bundle.folder} is damaged: its manifest is not its graphs'")


def _declared(values: Iterable[onnx.ValueInfoProto]) -> Layouts:
    """With 0 for an axis that is free."""
    return {
        value.name: Layout(
            tuple(dim.dim_value for dim in kind.shape.dim),
            onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type),
        )
        for value in values
        for kind in [value.type.tensor_type]
    }


def _layouts(declared: Layouts, image: Layout) -> Layouts:
    """An axis that is free has the length of the same axis of the image."""
    return {
        name: Layout(tuple(n or own for n, own in zip(shape, image.shape, strict=False)), dtype)
        for name, (shape, dtype) in declared.items()
    }
