"""Convolutions in INT8, in the form that OpenVINO runs with integer instructions.

Each input channel gets the 256 levels to itself. Integer convolutions know one scale a tensor, so
the channels' own scales are folded into the kernel before it is rounded.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from engine.backends.libraries import import_openvino, openvino_core
from engine.backends.rounding import whole_kernel
from engine.support.arrays import Array

ov = import_openvino()
ops = ov.opset13

TOP_LEVEL = 255
MIN_RANGE = 1e-6  # of a channel that was dead in calibration
WEIGHT_BITS = 8, 7


class Levels(NamedTuple):
    """A feature map in unsigned bytes. Each channel stands for `low + step * level`."""

    node: Any
    low: Array
    step: Array


def quantized(x: Any, value_range: Array, zeros: int = 0) -> Levels:
    """`value_range` is each channel's calibration range. `zeros` is a border to add."""
    low, high = value_range[0], np.maximum(value_range[1], value_range[0] + MIN_RANGE)
    if zeros:  # the border is one level, which then has to mean zero in every channel
        candidates = np.arange(1, TOP_LEVEL)[:, None]
        steps = np.maximum(-low / candidates, high / (TOP_LEVEL - candidates))
        zero = int(np.log(steps).sum(1).argmin()) + 1
        low, high = -zero * steps[zero - 1], (TOP_LEVEL - zero) * steps[zero - 1]
    # Before any reflection, so that the norm writes the levels and the padding copies bytes.
    reflects = (node := x.get_node()).get_type_name() == "Pad"
    ends = (ops.constant(np.float32(level)) for level in (0, TOP_LEVEL))
    source = node.input_value(0) if reflects else x
    levels = ops.fake_quantize(source, _by_channel(low), _by_channel(high), *ends, TOP_LEVEL + 1)
    if reflects:
        levels = ops.pad(levels, *node.input_values()[1:3], "reflect")
    if zeros:
        border = np.array([0, 0, zeros, zeros])
        padded = ops.pad(ops.convert(levels, "u8"), border, border, "constant", np.uint8(zero))
        # OpenVINO takes bytes for quantized values only if a scale other than 1 follows them.
        halved = ops.multiply(ops.convert(padded, "f32"), np.float32(0.5))
        return Levels(halved, low, 2 * (high - low) / TOP_LEVEL)
    return Levels(levels, low, (high - low) / TOP_LEVEL)


def convolution(
    x: Any, kernel: Array, value_range: Array, weight_bits: int, stride: int = 1, zeros: int = 0
) -> Any:
    """`zeros` is the width of the convolution's own padding."""
    if zeros and value_range.min() >= 0:  # zero is level 0, which the convolution pads with
        levels, pads = quantized(x, value_range * [[0], [1]]), [zeros] * 2
    else:
        levels, pads = quantized(x, value_range, zeros), [0, 0]
    integers, unit = whole_kernel(kernel * levels.step[:, None, None], 2 ** (weight_bits - 1) - 1)
    y = ops.convolution(levels.node, weights(integers, unit), [stride] * 2, pads, pads, [1, 1])
    return shifted(y, (integers * unit).sum((2, 3)) @ (levels.low / levels.step))


def weights(integers: Array, unit: Array) -> Any:
    whole = ops.convert(ops.constant(integers.astype(np.int8)), "f32")
    return ops.multiply(whole, unit.astype(np.float32))


def shifted(x: Any, offsets: Array) -> Any:
    return ops.add(x, _by_channel(offsets)) if offsets.any() else x


def _by_channel(values: Array) -> Any:
    return ops.constant(values.astype(np.float32).reshape(1, -1, 1, 1))


@cache
def exact_weight_bits() -> int | None:
    """The widest weights with which this CPU convolves exactly, in integers; if it can at all.

    Without VNNI, x86 adds pairs of products in 16 bits, where 8-bit weights overflow. On Arm,
    OpenVINO runs most quantized convolutions in floats, which is slower than not quantizing.
    """
    return next(filter(_is_exact, WEIGHT_BITS), None)


def _is_exact(weight_bits: int) -> bool:
    peaks, kernel = np.arange(1, 33, dtype=np.float32), np.ones((32, 32, 3, 3), np.float32)
    full = np.ones((1, 32, 4, 4), np.float32) * peaks[:, None, None]
    x, value_range = ops.parameter(full.shape, np.float32), np.stack([0 * peaks, peaks])
    y = convolution(x.output(0), kernel / peaks[:, None, None], value_range, weight_bits)
    config = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino_core().compile_model(ov.Model([y], [x]), "CPU", config)
    return convolution_types(compiled) == {"u8"} and np.allclose(compiled(full)[0], 32 * 9, 0.01)


def convolution_types(compiled: Any) -> set[str]:
    """What a compiled model's convolutions really compute in."""
    layers = (node.get_rt_info() for node in compiled.get_runtime_model().get_ops())
    return {
        layer["runtimePrecision"].astype(str)
        for layer in layers
        if layer["layerType"].astype(str) == "Convolution"
    }
