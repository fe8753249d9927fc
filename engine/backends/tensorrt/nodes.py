"""Rewrites each `dmit::CBIN` as two plugin nodes, one for each kernel."""

import hashlib
from dataclasses import dataclass
from typing import Any

from onnx import NodeProto

from dmit_core import kernels
from engine.backends.gpu.passes import norm_operands
from engine.backends.gpu.rewriter import Rewriter, attributes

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


def insert_plugins(graph: Rewriter, plugins: dict[str, Plugin]) -> None:
    """Adds to `plugins`, by name, each that the graph now uses."""
    channels = graph.channels()
    norms = [n for n in graph.nodes if n.op_type == "CBIN" and channels[n.input[0]] % LANES == 0]
    borders = {norm.output[0]: _border(graph, norm, norms) for norm in norms}

    def add(plugin: Plugin, *inputs: str, output: str = "") -> str:
        plugins[plugin.name] = plugin
        settings = {"plugin_namespace": NAMESPACE, "plugin_version": "1", "aot": 1}
        return graph.add(plugin.name, *inputs, output=output, domain=NAMESPACE, **settings)

    for node in graph.replace_nodes():
        if node.op_type == "Pad" and borders.get(node.input[0]):
            graph.add("Identity", node.input[0], output=node.output[0])
        elif node.output[0] not in borders:
            graph.keep(node)
        else:
            operands, settings = norm_operands(graph, node), attributes(node)
            width = channels[x := operands.pop("x")]
            per_picture = "bias" in operands and operands["bias"] not in graph.weights
            variant = kernels.Variant(
                width,
                settings["slope"],
                across_channels=settings["axis"] == 1,
                bias_stride=width if per_picture else 0,
                border=borders[node.output[0]],
                residual_border=borders.get(operands.get("residual", ""), 0),
            )
            moments = add(Plugin(kernels.Variant(width), ("x",)), x)
            applying = Plugin(variant, ("x", "moments", *operands))
            add(applying, x, moments, *operands.values(), output=node.output[0])


def _border(graph: Rewriter, norm: NodeProto, norms: list[NodeProto]) -> int:
    """What the kernel can reflect itself: its other users must all be able to skip the border."""
    y = norm.output[0]
    users = [node for node in graph.nodes if y in node.input]
    others = [node for node in users if not (node in norms and node.input[0] != y)]
    widths = {graph.reflection(node) for node in others}
    return widths.pop() if len(widths) == 1 else 0
