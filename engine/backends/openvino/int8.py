"""Convolutions in INT8, in the form that OpenVINO runs with integer instructions.

Each input channel gets the 256 levels to itself. Integer convolutions know one scale a tensor, so
the channels' own scales are folded into the kernel before it is rounded.
"""

from functools import cache
from typing import Any

import numpy as np

from engine.backends.libraries import import_openvino, openvino_core
from engine.support.arrays import Array

ov = import_openvino()
ops = ov.opset13

LEVELS, WEIGHT_PEAK = 256, 127
MIN_RANGE = 1e-6  # of a channel that was dead in calibration


def convolution(x: Any, kernel: Array, value_range: Array, stride: int, pads: list[int]) -> Any:
    """`value_range` is each input channel's calibration range. `pads` adds zeros on both sides."""
    low, high = value_range
    first_level = 0
    if any(pads) and low.min() >= 0:  # the padding is level 0, which then has to mean zero
        low = np.zeros_like(low)
    elif any(pads):
        high = np.maximum(high, -low)
        first_level, low = -LEVELS // 2, -high * LEVELS / (LEVELS - 2)
    high = np.maximum(high, low + MIN_RANGE)
    step = (high - low) / (LEVELS - 1)

    folded = kernel * step[:, None, None]
    unit = np.abs(folded).max((1, 2, 3), keepdims=True).clip(min=1e-30) / WEIGHT_PEAK
    integers = np.rint(folded / unit).astype(np.int8)
    weights = ops.multiply(ops.convert(ops.constant(integers), "f32"), unit.astype(np.float32))
    y = ops.convolution(
        _levels(x, low, high, first_level), weights, [stride] * 2, pads, pads, [1, 1]
    )
    if any(pads) or not low.any():
        return y
    offset = (integers * unit).sum((2, 3)) @ (low / step)
    return ops.add(y, _by_channel(offset))


def _by_channel(values: Array) -> Any:
    return ops.constant(values.astype(np.float32).reshape(1, -1, 1, 1))


def _levels(x: Any, low: Array, high: Array, first: int) -> Any:
    """Before any reflection, so that the norm writes the levels and the padding copies bytes."""
    node = x.get_node()
    reflects = node.get_type_name() == "Pad"
    ends = (ops.constant(np.float32(level)) for level in (first, first + LEVELS - 1))
    source = node.input_value(0) if reflects else x
    levels = ops.fake_quantize(source, _by_channel(low), _by_channel(high), *ends, LEVELS)
    return ops.pad(levels, *node.input_values()[1:3], "reflect") if reflects else levels


@cache
def is_exact() -> bool:
    """A CPU without VNNI adds pairs of products in 16 bits, where large ones overflow."""
    full = np.full((1, 32, 4, 4), LEVELS - 1, np.float32)
    x, value_range = ops.parameter(full.shape, np.float32), np.array([[0] * 32, [LEVELS - 1] * 32])
    y = convolution(x.output(0), np.ones((32, 32, 3, 3), np.float32), value_range, 1, [0, 0])
    sums = openvino_core().compile_model(ov.Model([y], [x]), "CPU")(full)[0]
    return bool(np.allclose(sums, 32 * 9 * (LEVELS - 1), rtol=0.01))
