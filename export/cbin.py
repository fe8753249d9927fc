"""The fused norm as the ONNX local function `dmit::CBIN`."""

import copy
from typing import Any

import onnx.parser
import torch
from torch import Tensor, nn

from dmit_core.norm import EPSILON, FusedNorm, replace_norms

OPSET = 18

# `axis` is the first axis of the statistics: 2 for instance norm, 1 for layer norm. A function
# cannot branch on a missing input, so an unused scale is a single 1, and a bias or residual a 0.
FUNCTION = onnx.parser.parse_function(f"""
<domain: "dmit", opset_import: ["": {OPSET}]>
CBIN <axis, slope> (x, scale, bias, residual) => (y) {{
    extent = Shape <start: int = @axis> (x)
    ones = ConstantOfShape <value = float[1] {{1}}> (extent)
    normalised = LayerNormalization <axis: int = @axis, epsilon = {EPSILON}> (x, ones)
    scaled = Mul (normalised, scale)
    biased = Add (scaled, bias)
    activated = LeakyRelu <alpha: float = @slope> (biased)
    y = Add (activated, residual)
}}
""")


class _Node(FusedNorm):
    def forward(
        self,
        x: Tensor,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        one, zero = torch.tensor([1.0]), torch.tensor([0.0])
        given = zip((scale, bias, residual), (one, zero, zero), strict=True)
        inputs = [x, *(neutral if tensor is None else tensor for tensor, neutral in given)]
        attributes: dict[str, Any] = {"axis": 1 if self.across_channels else 2, "slope": self.slope}
        return torch.onnx.ops.symbolic(
            "dmit::CBIN", inputs, attributes, dtype=x.dtype, shape=x.shape, version=1
        )


def with_cbin_nodes(module: nn.Module) -> nn.Module:
    """A copy of `module` in which each norm exports as one node. It can only be traced."""
    module = copy.deepcopy(module)
    replace_norms(module, _Node)
    return module.eval()
