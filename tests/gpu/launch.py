"""Launches a plugin's kernel with the arguments that TensorRT would give it, in that order."""

import numpy as np
import torch

from dmit_core.kernels import WARPS, Variant
from engine.backends.tensorrt.nodes import FEATURE_MAPS, Plugin
from tests.gpu.cases import reflect

# Each stage of the paper's network, and widths that are not powers of two.
PLUGINS = {
    "instance": Plugin(Variant(64, 0.2, border=1), ("x", "moments")),
    "cbin": Plugin(Variant(96, 0.0, bias_stride=96), ("x", "moments", "bias")),
    "residual": Plugin(
        Variant(128, bias_stride=128, border=1, residual_border=1),
        ("x", "moments", "bias", "residual"),
    ),
    "layer": Plugin(Variant(24, 0.0, True, border=3), ("x", "moments", "scale", "bias")),
}


def poisoned_output(plugin, x):
    shape = plugin.output_shape(*x.shape[:3])
    if plugin.output in FEATURE_MAPS:
        return np.full(np.take(shape, [0, 2, 3, 1]), np.nan, np.float16)
    return np.full(shape, np.nan, np.float32)


def with_triton(device, plugin, *inputs):
    x = inputs[0]
    tensors = [torch.tensor(a, device=device) for a in (*inputs, poisoned_output(plugin, x))]
    values = [*tensors[:-1], *plugin.sizes(*x.shape[1:3]).values(), tensors[-1]]
    names = [name for name in plugin.kernel.arg_names if name not in plugin.constants]
    arguments = dict(zip(names, values, strict=True)) | plugin.constants
    plugin.kernel[plugin.variant.grid(*x.shape[:3])](**arguments, num_warps=WARPS)
    return tensors[-1].cpu().numpy()


def measure_and_apply(launch, plugin, operands):
    """The result, and the operands that `plugin` took."""
    given = {name: operands[name] for name in plugin.inputs if name != "moments"}
    if "bias" in given and not plugin.variant.bias_stride:
        given["bias"] = given["bias"][0]
    inputs = given | {
        "moments": launch(Plugin(Variant(plugin.variant.channels), ("x",)), given["x"])
    }
    if "residual" in given:
        inputs["residual"] = reflect(given["residual"], plugin.variant.residual_border)
    return launch(plugin, *(inputs[name] for name in plugin.inputs)), given
