"""Registers the kernels as ahead-of-time plugins: an engine holds their PTX, and no Python."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, Signature
from typing import Any

import tensorrt as trt
import tensorrt.plugin as trtp

from engine.backends.tensorrt.nodes import FEATURE_MAPS, NAMESPACE, Plugin
from engine.backends.tensorrt.ptx import compile_plugin


@cache  # a name can be registered once
def register(plugin: Plugin, capability: int) -> None:
    ptx, name = compile_plugin(plugin, capability), f"{NAMESPACE}::{plugin.name}"

    def describe(x: Any, *_: Any) -> Any:
        batch, _channels, height, width = x.shape_expr
        dtype = trt.float16 if plugin.output in FEATURE_MAPS else trt.float32
        return trtp.from_shape_expr(plugin.output_shape(batch, height, width), dtype)

    def formats(*_: Any) -> list[Any]:
        maps = [tensor in FEATURE_MAPS for tensor in (*plugin.inputs, plugin.output)]
        types = ",".join("FP16" if is_map else "FP32" for is_map in maps)
        layouts = ",".join("HWC8" if is_map else "LINEAR" for is_map in maps)
        return [trtp.AutoTuneCombination(types, layouts)]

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
    trtp.register(name)(signed(describe, trtp.TensorDesc))
    trtp.autotune(name)(signed(formats, Signature.empty, "outputs"))
    trtp.aot_impl(name)(signed(launch, kernel, "outputs", "tactic"))
