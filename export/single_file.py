"""Writes one edit as one ONNX graph of standard operators, validated against the engine."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image

from engine import Translator
from engine.backends.libraries import openvino_core
from engine.bundle import SAMPLE, Bundle, open_bundle
from engine.bundle.graphs import task_graph
from engine.bundle.tasks import Task
from engine.bundle.trained import TrainedModel
from engine.errors import UsageError
from engine.integrations.traced import DOMAIN, TracedEdit
from engine.support.atomic import atomic_output
from export.bundle import write_bundle
from export.errors import ExportError
from export.tracing import trace

LEAST_DECIBELS = 45.0
TRACED_SIZE, CHECKED_SIZE = (1931, 1283), (1101, 1003)  # larger than a model runs at, and odd
SAMPLE_FACE = 60, 0, 460, 400  # about the aligned crop


def write_single_file(source: str | TrainedModel, path: Path, edit: Any, overwrite: bool) -> str:
    """`source` is a bundle, or a model that needs one first. Gives a line about the file."""
    if path.is_dir() or (path.exists() and not overwrite):
        raise ExportError(f"{path} exists; give another name, or --overwrite to replace a file")
    with TemporaryDirectory() as folder:
        if isinstance(source, TrainedModel):
            write_bundle(source, Path(folder))
        bundle = open_bundle(Path(folder) if isinstance(source, TrainedModel) else source)
        if path.resolve() in [(bundle.folder / name).resolve() for name in bundle.manifest.files]:
            raise ExportError(f"{path} is a part of the model: give another name")
        # OpenCV's compositing only approximates bicubic enlargement, for speed.
        with Translator(bundle, backend="openvino", precision="fp32", pixels="torch") as translator:
            request = translator.prepare(**edit)
            if not request.strength:
                raise UsageError("at a strength of 0 there is no edit to export")
            module = TracedEdit(bundle, request)
            width, height = module.size or TRACED_SIZE
            image = torch.zeros(3, height, width, 3, dtype=torch.uint8)
            graph = _filled(trace(module, {"image": image}, ["frame"], not module.size), bundle)
            settled = edit | {"domain": request.domain, "text": None, "style": request.style}
            decibels = _validate(graph, module, translator, settled)
    about = {"licence": bundle.manifest.licence, "edit": json.dumps(_named(request, bundle))}
    takes = "frames of any size"
    if module.size and module.landmarks is not None:
        about["landmarks"] = json.dumps(module.landmarks.round(2).tolist())
        takes = f"{width}×{height} pictures of a face with its landmarks at {about['landmarks']}"
    onnx.helper.set_model_props(graph, about)
    with atomic_output(path) as partial:
        partial.write_bytes(graph.SerializeToString())
    return f"wrote {path}, {decibels:.0f} dB from the engine; it takes {takes}"


def _named(request: Any, bundle: Bundle) -> dict[str, Any]:
    """Without the name of an example's file, which is no business of whoever gets the graph."""
    asked = request.domain_of(0).round(4).tolist()
    named = {k: v for k, v in zip(bundle.manifest.domains, asked, strict=False) if v}
    return {"domain": named or asked, "strength": request.strength}


def _filled(model: onnx.ModelProto, bundle: Bundle) -> onnx.ModelProto:
    """With the bundle's own graph in the place of each node that names a task."""
    nodes: list[onnx.NodeProto] = []
    for number, node in enumerate(model.graph.node):
        if node.domain != DOMAIN:
            nodes.append(node)
            continue
        prefix, whole = f"{node.op_type.lower()}{number}/", np.dtype(np.float32)
        part = onnx.compose.add_prefix_graph(
            task_graph(bundle, Task[node.op_type], whole).graph, prefix
        )
        names = {a.name: [prefix + name.decode() for name in a.strings] for a in node.attribute}
        nodes += map(_link, node.input, names["inputs"])
        nodes += part.node
        nodes += map(_link, names["outputs"], node.output)
        model.graph.initializer.extend(part.initializer)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    standard = [opset for opset in model.opset_import if not opset.domain]
    model = onnx.helper.make_model(model.graph, opset_imports=standard, ir_version=model.ir_version)
    onnx.checker.check_model(model, full_check=True)
    return model


def _link(source: str, target: str) -> onnx.NodeProto:
    return onnx.helper.make_node("Identity", [source], [target])


def _validate(
    graph: onnx.ModelProto, module: TracedEdit, translator: Translator, edit: Any
) -> float:
    with Image.open(SAMPLE) as photo:
        picture = np.asarray(photo.crop(SAMPLE_FACE).resize(module.size or CHECKED_SIZE))
    pictures = np.stack([picture, picture[:, ::-1] // 2])
    faces = None if module.landmarks is None else [module.landmarks] * 2
    expected = translator.translate(pictures, faces=faces, **edit)
    core = openvino_core()
    network = core.read_model(graph.SerializeToString())
    network.reshape(pictures.shape)
    frames = core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(pictures)[0]
    error = np.square(frames - expected.astype(np.float32)).mean((1, 2, 3)).max()
    decibels = float(10 * np.log10(255**2 / max(error, 1e-5)))
    if not decibels >= LEAST_DECIBELS:
        raise ExportError(f"the single file is only {decibels:.1f} dB from the engine")
    return decibels
