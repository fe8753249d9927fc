"""Registers the kernels as ahead-of-time plugins: an engine holds their PTX, and no Python."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, Signature
from types import GenericAlias
from typing import Any

import tensorrt as trt
import tensorrt.plugin as trtp

from engine.backends.tensorrt.nodes import NAMESPACE, Plugin
from engine.backends.tensorrt.ptx import compile_plugin

TYPES = {"fp32": trt.float32, "fp16": trt.float16, "int8": trt.int8, "fp8": trt.fp8}
LAYOUTS = {"fp32": "LINEAR", "fp16": "HWC8", "int8": "HWC16", "fp8": "HWC16"}


@cache  # a name can be registered once
def register(plugin: Plugin, capability: int) -> None:
    ptx, name = compile_plugin(plugin, capability), f"{NAMESPACE}::{plugin.name}"

    def describe(x: Any, *_: Any) -> Any:
        batch, _channels, height, width = x.shape_expr
        shape = plugin.output_shape(batch, height, width)
        kinds = (TYPES[plugin.types[output]] for output in plugin.outputs)
        return tuple(trtp.from_shape_expr(shape, kind) for kind in kinds)

    def formats(*_: Any) -> list[Any]:
        types = plugin.types.values()
        layouts = ",".join(LAYOUTS[kind] for kind in types)
        return [trtp.AutoTuneCombination(",".join(types).upper(), layouts)]

    def launch(x: Any, *_: Any) -> tuple[str, str, Any, Any]:
        batch, _channels, height, width = x.shape_expr
        grid = plugin.variant.grid(batch, height, width, least=trtp.min)
        parameters = trtp.KernelLaunchParams(
            *grid, block_x=ptx.threads, shared_mem=ptx.shared_bytes
        )
        sizes = tuple(trtp.SymInt32(size) for size in plugin.sizes(height, width).values())
        return plugin.name, ptx.text, parameters, trtp.SymIntExprs.from_tuple(sizes)

    def signed(function: Callable[..., Any], returns: Any, *extras: str) -> Callable[..., Any]:
        """TensorRT reads a plugin's inputs off the signatures of its functions."""
        kind = Parameter.POSITIONAL_OR_KEYWORD
        tensors = [Parameter(tensor, kind, annotation=trtp.TensorDesc) for tensor in plugin.inputs]
        parameters = [*tensors, *(Parameter(extra, kind) for extra in extras)]
        function.__signature__ = Signature(parameters, return_annotation=returns)  # type: ignore[attr-defined]
        return function

    kernel = tuple[str, str, trtp.KernelLaunchParams, trtp.SymExprs]  # type: ignore[name-defined]
    trtp.register(name)(
        signed(describe, GenericAlias(tuple, (trtp.TensorDesc,) * len(plugin.outputs)))
    )
    trtp.autotune(name)(signed(formats, Signature.empty, "outputs"))
    trtp.aot_impl(name)(signed(launch, kernel, "outputs", "tactic"))
