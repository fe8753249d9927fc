"""Rewrites layers in an OpenVINO model into cheaper ones that equal them."""

from itertools import product
from typing import Any

import numpy as np

from engine.backends.openvino import int8, winograd
from engine.backends.openvino.int8 import ops
from engine.bundle import Ranges
from engine.bundle.graphs import ENCODER
from engine.support.arrays import Array

FEW_CHANNELS = 8  # which leave most vector lanes idle


def rewrite_layers(
    model: Any, precision: str, ranges: Ranges | None = None, weight_bits: int = 8
) -> None:
    """A convolution whose weight has a calibration range in `ranges` is also quantized to INT8."""
    for node in _of_type(model, "Convolution", "ConvolutionBackpropData"):
        _rewrite(node, precision, ranges or {}, weight_bits)
    rewrite_enlargements(model)
    for node in _of_type(model, "DepthToSpace"):
        _, channels, height, _ = _shape(node.output(0))
        if height and channels <= FEW_CHANNELS:
            node.output(0).replace(_shuffled_to_planes(node).output(0))
    model.validate_nodes_and_infer_types()


def rewrite_enlargements(model: Any) -> None:
    for node in _of_type(model, "Interpolate"):
        _, channels, height, width = _shape(node.output(0))
        if node.get_attributes()["mode"] != "nearest" and height and channels <= FEW_CHANNELS:
            node.output(0).replace(_enlarged(node.input_value(0), height, width).output(0))
    model.validate_nodes_and_infer_types()


def _of_type(model: Any, *types: str) -> list[Any]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() in types]


def _shape(value: Any) -> list[int]:
    """With 0 for a side that is left open. Such sides are even, as the networks require."""
    return [side.get_length() if side.is_static else 0 for side in value.get_partial_shape()]


def _rewrite(node: Any, precision: str, ranges: Ranges, weight_bits: int) -> None:
    x, y, weight = node.input_value(0), node.output(0), node.input_value(1).get_node()
    kernel, name = weight.data, weight.get_friendly_name().removeprefix(ENCODER)
    stride, zeros, source = node.get_strides()[0], node.get_pads_begin()[0], x.get_node()
    (outputs, inputs, side, _), (_, _, height, width) = kernel.shape, _shape(y)
    ends, row_ends = (np.array(ranges.get(name + end, [])) for end in ("", winograd.RANGES_SUFFIX))
    users = [port.get_node() for port in y.get_target_inputs()]
    is_reflected = source.get_type_name() == "Pad" and source.get_pad_mode() == "reflect"
    is_large = height * width >= winograd.LEAST_PIXELS and is_reflected

    def convolution(kernel: Array, stride: int, x: Any = x, zeros: int = zeros) -> Any:
        if ends.size:
            return int8.convolution(x, kernel, ends, weight_bits, stride, zeros).output(0)
        pads = [zeros] * 2
        return ops.convolution(x, ops.constant(kernel), [stride] * 2, pads, pads, [1, 1]).output(0)

    if node.get_type_name() == "ConvolutionBackpropData":
        if ends.size:
            y.replace(_interleaved(convolution(_four_phases(kernel), 1)).output(0))
    elif stride == 1 and [user.get_type_name() for user in users] == ["AvgPool"]:
        users[0].output(0).replace(convolution(np.mean(_shifted_by_one(kernel), axis=0), 2))
    elif source.get_type_name() == "AvgPool" and inputs <= FEW_CHANNELS and stride > 1:
        shrink = source.get_kernel()[0]
        spread = kernel.repeat(shrink, 2).repeat(shrink, 3) / np.float32(shrink**2)
        y.replace(convolution(spread, shrink * stride, source.input_value(0), shrink * zeros))
    elif stride == 1 and outputs <= 4 and side == 7 and height % 2 == width % 2 == 0:
        blocks = convolution(np.concatenate(_shifted_by_one(kernel)), 2)  # four pixels at a time
        y.replace(ops.depth_to_space(blocks, "blocks_first", 2).output(0))
    elif row_ends.size and is_large:
        rows = winograd.in_int8(source.input_value(0), kernel, ends, row_ends, weight_bits)
        y.replace(rows.output(0))
    elif ends.size:
        y.replace(convolution(kernel, stride))
    # The transforms would multiply a half type's rounding error.
    elif precision == "fp32" and is_large and winograd.suits(kernel.shape, stride):
        y.replace(winograd.in_fp32(source.input_value(0), kernel).output(0))


def _shuffled_to_planes(shuffle: Any) -> Any:
    """The same pixel shuffle, after which the picture's arithmetic runs along rows."""
    x, settings = shuffle.input_value(0), shuffle.get_attributes()
    (_, _, rows, columns), side = x.shape, settings["block_size"]
    is_blocks_first = settings["mode"] == "blocks_first"
    depth = (side, side, -1) if is_blocks_first else (-1, side, side)
    order = [4, 0, 2, 1, 3] if is_blocks_first else [2, 0, 3, 1, 4]
    pixels = ops.transpose(x, np.array([0, 2, 3, 1]))
    planes = ops.transpose(ops.reshape(pixels, np.array([rows, columns, *depth]), False), order)
    return ops.reshape(planes, np.array([1, -1, side * rows, side * columns]), False)


def _enlarged(x: Any, height: int, width: int) -> Any:
    """A bilinear enlargement, whose few channels would idle most vector lanes."""

    def weights(before: int, after: int) -> Array:
        positions = ((np.arange(after) + 0.5) * before / after - 0.5).clip(0, before - 1)
        return (1 - np.abs(positions[:, None] - np.arange(before))).clip(0).astype(np.float32)

    _, _, rows, columns = x.shape
    wide = ops.matmul(x, weights(columns, width), False, True)
    return ops.matmul(weights(rows, height), wide, False, False)


def _four_phases(transposed: Array) -> Array:
    """A transposed 4×4 at stride 2 is four plain 2×2 kernels, one for each pixel of a block."""
    kernel = transposed.transpose(1, 0, 2, 3)[:, :, ::-1, ::-1]
    return np.concatenate([kernel[:, :, y::2, x::2] for y, x in product((1, 0), repeat=2)])


def _interleaved(phases: Any) -> Any:
    """The blocks lie across the input's pixels, so the outer rows and columns are spare."""
    pixels = ops.depth_to_space(phases, "blocks_first", 2)
    return ops.slice(pixels, *(np.array([n, n]) for n in (1, -1, 1)), np.array([2, 3]))


def _shifted_by_one(kernel: Array) -> list[Array]:
    """The kernel of each pixel in a 2×2 block, over the window that the four share."""
    shifts = product((0, 1), repeat=2)
    return [np.pad(kernel, [(0, 0), (0, 0), (y, 1 - y), (x, 1 - x)]) for y, x in shifts]
