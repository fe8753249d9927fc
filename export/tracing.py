"""Traces a model into ONNX graphs that read their weights from the bundle's safetensors file."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from safetensors.torch import save
from torch import nn

from engine.bundle import WEIGHTS_FILE
from engine.bundle.modules import Tensors, example_inputs, graph_modules
from engine.bundle.trained import TrainedModel
from export.cbin import FUNCTION, OPSET, with_cbin_nodes

# Shape inference reads small constants, so those stay inside the graph.
INLINE_BYTES = 256
ANY_SIZE = "content_encoder", "style_encoder", "generator"


def write_graphs(model: TrainedModel, folder: Path) -> None:
    weights = save(model.weights())
    (folder / WEIGHTS_FILE).write_bytes(weights)
    side = 2 * model.network.config.min_size  # sizes that are 1, or equal, would be traced as fixed
    inputs = example_inputs(model, torch.zeros(3, side, 2 * side, 3, dtype=torch.uint8))
    for name, module in graph_modules(model).items():
        outputs = list(module(**inputs[name]))
        graph = trace(with_cbin_nodes(module), inputs[name], outputs, any_size=name in ANY_SIZE)
        graph.functions.append(FUNCTION)
        _refer_to_weights(graph, weights)
        (folder / f"{name}.onnx").write_bytes(graph.SerializeToString())
        onnx.checker.check_model(folder / f"{name}.onnx", full_check=True)


def _free_axes(name: str, rank: int, any_size: bool) -> dict[int, str]:
    if name == "tokens":
        return {0: "batch", 1: "length"}
    if rank < 4 or not any_size:
        return {0: "batch"}
    if name == "content":
        return {0: "batch", 2: "content_height", 3: "content_width"}
    return {0: "batch", 1: "height", 2: "width"}


def trace(
    module: nn.Module, inputs: Tensors, outputs: list[str], any_size: bool
) -> onnx.ModelProto:
    free = {
        name: dict.fromkeys(_free_axes(name, tensor.ndim, any_size), torch.export.Dim.DYNAMIC)
        for name, tensor in inputs.items()
    }
    with quiet_exporter():
        program = torch.onnx.export(
            module,
            kwargs=inputs,
            output_names=outputs,
            dynamic_shapes=free,
            opset_version=OPSET,
            optimize=False,  # its rewrites would change weights that the graphs share
            verbose=False,
        )
    assert program is not None
    optimizer.fold_constants(program.model, output_size_limit=INLINE_BYTES)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(size_limit=4),
        passes.ClearMetadataAndDocStringPass(),  # it holds stack traces, with local paths
        passes.NameFixPass(),
    )(program.model)
    proto: onnx.ModelProto = ir.to_proto(program.model)
    del proto.graph.value_info[:]
    for value in (*proto.graph.input, *proto.graph.output):
        del value.metadata_props[:]
        dims = value.type.tensor_type.shape.dim
        for axis, label in _free_axes(value.name, len(dims), any_size).items():
            dims[axis].dim_param = label
    for tensor in proto.graph.initializer:
        del tensor.metadata_props[:]
    return proto


def _refer_to_weights(graph: onnx.ModelProto, weights: bytes) -> None:
    """Replace each weight by its place in the safetensors file, so that it is stored once."""
    start = 8 + int.from_bytes(weights[:8], "little")
    header = json.loads(weights[8:start])
    for tensor in graph.graph.initializer:
        if tensor.name in header and len(tensor.raw_data) > INLINE_BYTES:
            begin, end = header[tensor.name]["data_offsets"]
            if header[tensor.name]["dtype"] == "F16":
                _cast_from_half(tensor, graph.graph)
            onnx.external_data_helper.set_external_data(
                tensor, WEIGHTS_FILE, start + begin, end - begin
            )
            tensor.ClearField("raw_data")


def _cast_from_half(weight: onnx.TensorProto, graph: onnx.GraphProto) -> None:
    name = weight.name
    weight.name, weight.data_type = f"{name}.half", onnx.TensorProto.FLOAT16
    cast = onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
    graph.node.insert(0, cast)


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """The exporter warns about its own internals, which users can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
