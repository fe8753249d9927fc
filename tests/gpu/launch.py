"""Launches a plugin's kernel with the arguments that TensorRT would give it, in that order."""

import numpy as np
import torch

from dmit_core.kernels import WARPS, Variant
from engine.backends.gpu.eight_bits import FORMATS
from engine.backends.tensorrt.nodes import Plugin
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


EIGHT_BITS = {
    "int8 alone": Plugin(
        Variant(32, 0.0, bias_stride=32, border=1),
        ("x", "moments", "bias", "step"),
        ("quantized",),
        "int8",
    ),
    "fp8 beside fp16": Plugin(
        Variant(96), ("x", "moments", "residual", "step"), ("y", "quantized"), "fp8"
    ),
}
DTYPES = {"fp32": np.float32, "fp16": np.float16} | {k: v.dtype for k, v in FORMATS.items()}


def poisoned_outputs(plugin, x):
    """Every bit is set, which is NaN in each floating type."""
    shape = plugin.output_shape(*x.shape[:3])
    shape = shape if plugin.measures else np.take(shape, [0, 2, 3, 1])
    kinds = [np.dtype(DTYPES[plugin.types[name]]) for name in plugin.outputs]
    return [np.full(shape, -1, f"i{kind.itemsize}").view(kind) for kind in kinds]


def to_torch(array, device):
    whole = torch.tensor(array.view(f"i{array.itemsize}"), device=device)
    return whole.view(getattr(torch, array.dtype.name))


def with_triton(device, plugin, *inputs):
    x = inputs[0]
    poisoned = poisoned_outputs(plugin, x)
    given, outputs = ([to_torch(a, device) for a in arrays] for arrays in (inputs, poisoned))
    values = [*given, *plugin.sizes(*x.shape[1:3]).values(), *outputs]
    names = [name for name in plugin.kernel.arg_names if name not in plugin.constants]
    arguments = dict(zip(names, values, strict=True)) | plugin.constants
    plugin.kernel[plugin.variant.grid(*x.shape[:3])](**arguments, num_warps=WARPS)
    pairs = zip(outputs, poisoned, strict=True)
    return [tensor.cpu().view(torch.uint8).numpy().view(like.dtype) for tensor, like in pairs]


def measure_and_apply(launch, plugin, operands):
    """The outputs, and the operands that `plugin` took."""
    given = {name: operands[name] for name in plugin.inputs if name != "moments"}
    if "bias" in given and not plugin.variant.bias_stride:
        given["bias"] = given["bias"][0]
    (moments,) = launch(Plugin.measuring(plugin.variant.channels), given["x"])
    inputs = given | {"moments": moments}
    if "residual" in given:
        inputs["residual"] = reflect(given["residual"], plugin.variant.residual_border)
    return launch(plugin, *(inputs[name] for name in plugin.inputs)), given
