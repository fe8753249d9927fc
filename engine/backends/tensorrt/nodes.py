"""Rewrites each `dmit::CBIN` as two plugin nodes, one for each kernel."""

import hashlib
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from onnx_ir.tape import Tape

from dmit_core import kernels
from engine.backends.gpu.passes import (
    channels,
    known,
    norm_operands,
    operand,
    reflection,
    replace_node,
)

NAMESPACE = "dmit"
FEATURE_MAPS = ("x", "residual", "y")  # FP16, channels last; all else is plain FP32
LANES = 8  # TensorRT's channels-last format pads the channels to a multiple of this


@dataclass(frozen=True)
class Plugin:
    """One kernel, with all its settings compiled in, so that the node needs no attributes."""

    variant: kernels.Variant
    inputs: tuple[str, ...]  # by the kernel's names for them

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
        unused = {"scale", "bias", "residual"} - set(self.inputs)
        return self.variant.apply_constants | dict.fromkeys(unused)

    @property
    def output(self) -> str:
        return "moments" if self.measures else "y"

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
    # By name, because a replaced value hands its name on to its replacement.
    borders = {norm.outputs[0].name: _border(norm, norms) for norm in norms}

    def add(tape: Tape, plugin: Plugin, *inputs: ir.Value) -> ir.Value:
        plugins[plugin.name] = plugin
        settings: dict[str, Any] = {"plugin_namespace": NAMESPACE, "plugin_version": "1", "aot": 1}
        return tape.op(plugin.name, inputs, settings, domain=NAMESPACE)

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
            border=borders[norm.outputs[0].name],
            residual_border=0 if residual is None else borders.get(residual.name, 0),
        )
        moments = add(tape, Plugin(kernels.Variant(width), ("x",)), x)
        add(tape, Plugin(variant, ("x", "moments", *operands)), x, moments, *operands.values())
        replace_node(norm, tape)
    for pad in graph:
        if pad.op_type == "Pad" and borders.get(operand(pad).name):  # the kernel has padded it
            pad.outputs[0].replace_all_uses_with(operand(pad))


def _border(norm: ir.Node, norms: list[ir.Node]) -> int:
    """The border that the kernel can reflect itself. Every other user must be able to skip it."""
    (y,) = norm.outputs
    others = [node for node in y.consumers() if not (node in norms and operand(node) is not y)]
    widths = {reflection(node) for node in others}
    return widths.pop() if len(widths) == 1 else 0
