"""Rewrites each `dmit::CBIN` as two plugin nodes, one for each kernel."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.tape import Tape

from dmit_core import kernels
from engine.backends.gpu.eight_bits import FORMATS
from engine.backends.gpu.surgery import (
    channels,
    constant,
    known,
    norm_operands,
    operand,
    reflection,
)

NAMESPACE = "dmit"
FEATURE_MAPS = ("x", "residual", "y", "quantized")  # channels last; all else is plain FP32
LANES = 8  # TensorRT's channels-last format pads the channels to a multiple of this


@dataclass(frozen=True)
class Plugin:
    """One kernel, with all its settings compiled in, so that the node needs no attributes."""

    variant: kernels.Variant
    inputs: tuple[str, ...]  # by the kernel's names for them
    outputs: tuple[str, ...] = ("y",)
    eight_bits: str | None = None  # the precision of `quantized`

    @classmethod
    def measuring(cls, channels: int) -> "Plugin":
        return cls(kernels.Variant(channels), ("x",), ("moments",))

    @property
    def measures(self) -> bool:
        return "moments" not in self.inputs

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:12]
        return f"cbin_{'measure' if self.measures else 'apply'}_{digest}"

    @property
    def kernel(self) -> Any:
        return kernels.measure if self.measures else kernels.apply

    @property
    def constants(self) -> dict[str, Any]:
        if self.measures:
            return self.variant.measure_constants
        unused = {"scale", "bias", "residual", "step", "y", "quantized"} - set(self.types)
        return self.variant.apply_constants | dict.fromkeys(unused)

    @property
    def types(self) -> dict[str, str]:
        """Each tensor's precision, the inputs first."""
        maps = dict.fromkeys(FEATURE_MAPS, "fp16") | {"quantized": str(self.eight_bits)}
        return {name: maps.get(name, "fp32") for name in (*self.inputs, *self.outputs)}

    def sizes(self, height: Any, width: Any) -> dict[str, Any]:
        return {"pixels": height * width} if self.measures else {"height": height, "width": width}

    def output_shape(self, batch: Any, height: Any, width: Any) -> tuple[Any, ...]:
        """As TensorRT states shapes, with the channels second whatever the format."""
        if self.measures:
            return self.variant.moments_shape(batch, height, width)
        extra = 2 * self.variant.border
        return batch, self.variant.channels, height + extra, width + extra


def insert_plugins(graph: ir.Graph, plugins: dict[str, Plugin]) -> None:
    """Adds to `plugins`, by name, each that the graph now uses."""
    norms = [n for n in graph if n.op_type == "CBIN" and channels(operand(n)) % LANES == 0]
    borders = {norm.outputs[0]: _border(norm, norms) for norm in norms}

    def add(tape: Tape, plugin: Plugin, *inputs: ir.Value) -> dict[str, ir.Value]:
        plugins[plugin.name] = plugin
        settings: dict[str, Any] = {"plugin_namespace": NAMESPACE, "plugin_version": "1", "aot": 1}
        outputs = tape.op_multi_out(
            plugin.name, inputs, settings, num_outputs=len(plugin.outputs), domain=NAMESPACE
        )
        return dict(zip(plugin.outputs, outputs, strict=True))

    for norm in norms:
        operands, tape = norm_operands(norm), Tape()
        width = channels(x := operands.pop("x"))
        per_picture = "bias" in operands and known(operands["bias"]) is None
        residual = operands.get("residual")
        variant = kernels.Variant(
            width,
            norm.attributes["slope"].as_float(),
            across_channels=norm.attributes["axis"].as_int() == 1,
            bias_stride=width if per_picture else 0,
            border=borders[norm.outputs[0]],
            residual_border=0 if residual is None else borders.get(residual, 0),
        )
        (y,), outputs, eight_bits = norm.outputs, ["y"], None
        for pad in y.consumers():
            if pad.op_type == "Pad" and variant.border:  # the kernel pads it
                pad.outputs[0].replace_all_uses_with(y)
                graph.remove(pad, safe=True)
        if quantize := next((n for n in y.consumers() if n.op_type == "QuantizeLinear"), None):
            step, zero = (np.asarray(known(operand(quantize, index))) for index in (1, 2))
            operands["step"] = constant(tape, step.astype(np.float32).reshape(1))
            eight_bits = next(name for name, form in FORMATS.items() if form.dtype == zero.dtype)
            outputs = ["y", "quantized"] if len(y.consumers()) > 1 else ["quantized"]
        moments = add(tape, Plugin.measuring(width), x)["moments"]
        plugin = Plugin(variant, ("x", "moments", *operands), tuple(outputs), eight_bits)
        written = add(tape, plugin, x, moments, *operands.values())
        graph.insert_before(norm, tape.nodes)
        if quantize:
            quantize.outputs[0].replace_all_uses_with(written["quantized"])
            graph.remove(quantize, safe=True)
        if "y" in written:
            y.replace_all_uses_with(written["y"])
            borders[written["y"]] = variant.border
        graph.remove(norm, safe=True)


def _border(norm: ir.Node, norms: list[ir.Node]) -> int:
    """The border that the kernel can reflect itself. Every other user must be able to skip it."""
    (y,) = norm.outputs
    others = [node for node in y.consumers() if not (node in norms and operand(node) is not y)]
    widths = {reflection(node) for node in others}
    return widths.pop() if len(widths) == 1 else 0
