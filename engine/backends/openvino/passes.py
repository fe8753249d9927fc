"""Rewrites layers in an OpenVINO model into cheaper ones that equal them."""

from itertools import product
from typing import Any

import numpy as np

from engine.backends.libraries import import_openvino
from engine.backends.openvino import int8
from engine.bundle import Ranges
from engine.bundle.graphs import ENCODER
from engine.support.arrays import Array

ov = import_openvino()
ops = ov.opset13

# Winograd's F(4×4, 3×3), after Lavin and Gray (2016): a 6×6 patch gives a 4×4 tile with a quarter
# of the multiplications. Each matrix acts on one axis.
TILE, PATCH = 4, 6
_POINTS = np.array([0, 1, -1, 2, -0.5])  # and infinity; these keep the rounding error small
WINOGRAD_CHANNELS, WINOGRAD_PIXELS = 128, 32 * 32  # below either, the transforms cost the gain
FEW_CHANNELS = 8


def _powers(count: int) -> Array:
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


def _on_both_axes(matrix: Array) -> Array:
    return np.kron(matrix, matrix).astype(np.float32)


_KERNEL_IN = _on_both_axes(_powers(3))
_PATCH_IN = _on_both_axes(np.linalg.inv(_powers(PATCH)).T)
_TILE_OUT = _on_both_axes(_powers(TILE).T)


def rewrite_layers(model: Any, precision: str, ranges: Ranges | None = None) -> None:
    """A convolution whose weight has a calibration range in `ranges` is also quantized to INT8."""
    for node in model.get_ordered_ops():
        if node.get_type_name() in ("Convolution", "ConvolutionBackpropData"):
            name = node.input_value(1).get_node().get_friendly_name().removeprefix(ENCODER)
            _rewrite(node, precision, np.array(ranges[name]) if ranges and name in ranges else None)
    rewrite_enlargements(model)


def rewrite_enlargements(model: Any) -> None:
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Interpolate" and node.get_attributes()["mode"] != "nearest":
            _, channels, height, width = _shape(node.output(0))
            if height and channels <= FEW_CHANNELS:
                node.output(0).replace(_enlarged(node.input_value(0), height, width).output(0))
    model.validate_nodes_and_infer_types()


def _shape(value: Any) -> list[int]:
    """With 0 for a side that is left open. Such sides are even, as the networks require."""
    return [side.get_length() if side.is_static else 0 for side in value.get_partial_shape()]


def _rewrite(node: Any, precision: str, value_range: Array | None) -> None:
    x, y, kernel = node.input_value(0), node.output(0), node.input_value(1).get_node().data
    stride, pads = node.get_strides()[0], list(node.get_pads_begin())
    (outputs, inputs, side, _), (_, _, height, width) = kernel.shape, _shape(y)
    users = [port.get_node() for port in y.get_target_inputs()]

    def convolution(kernel: Array, stride: int) -> Any:
        if value_range is not None:
            return int8.convolution(x, kernel, value_range, stride, pads)
        return ops.convolution(x, ops.constant(kernel), [stride] * 2, pads, pads, [1, 1])

    if node.get_type_name() == "ConvolutionBackpropData":
        if value_range is not None:
            y.replace(_interleaved(convolution(_four_phases(kernel), 1)).output(0))
    elif stride == 1 and [user.get_type_name() for user in users] == ["AvgPool"]:
        pooled = convolution(np.mean(_shifted_by_one(kernel), axis=0), 2)
        users[0].output(0).replace(pooled.output(0))
    elif stride == 1 and outputs <= 4 and side == 7 and height % 2 == width % 2 == 0:
        # Three channels leave most vector lanes idle; four pixels' worth fills them.
        blocks = convolution(np.concatenate(_shifted_by_one(kernel)), 2)
        y.replace(ops.depth_to_space(blocks, "blocks_first", 2).output(0))
    elif value_range is not None:
        y.replace(convolution(kernel, stride).output(0))
    elif (
        precision == "fp32"  # the transforms would multiply a half type's rounding error
        and (side, stride) == (3, 1)
        and min(inputs, outputs) >= WINOGRAD_CHANNELS
        and height * width >= WINOGRAD_PIXELS
        and _is_reflection(x.get_node())
    ):
        y.replace(_winograd(x.get_node().input_value(0), kernel).output(0))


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


def _is_reflection(node: Any) -> bool:
    return node.get_type_name() == "Pad" and node.get_attributes()["pad_mode"] == "reflect"


def _shifted_by_one(kernel: Array) -> list[Array]:
    """The kernel of each pixel in a 2×2 block, over the window that the four share."""
    shifts = product((0, 1), repeat=2)
    return [np.pad(kernel, [(0, 0), (0, 0), (y, 1 - y), (x, 1 - x)]) for y, x in shifts]


def _patch_positions(side: int) -> Array:
    """(PATCH, tiles) along one axis. The reflection padding is in these, so it costs nothing."""
    reflected = np.pad(np.arange(side), (1, 1 + -side % TILE), mode="reflect")
    return reflected[np.arange(PATCH)[:, None] + np.arange(0, side, TILE)]


def _winograd(x: Any, kernel: Array) -> Any:
    _, inputs, height, width = x.shape
    outputs, points = len(kernel), PATCH**2
    rows, columns = _patch_positions(height), _patch_positions(width)
    sources = rows[:, None, :, None] * width + columns[None, :, None, :]
    tiles = sources[0, 0].size
    order = np.arange(TILE**2 * tiles).reshape(TILE, TILE, *sources.shape[2:])
    targets = order.transpose(2, 0, 3, 1).reshape(TILE * rows.shape[1], -1)[:height, :width]
    weights = (_KERNEL_IN @ kernel.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(
        -1, inputs, outputs
    )

    def shaped(value: Any, *shape: int) -> Any:
        return ops.reshape(value, np.array(shape), False)

    def product_of(left: Any, right: Any) -> Any:
        return ops.matmul(left, right, False, False)

    pixels = shaped(ops.transpose(x, np.array([0, 2, 3, 1])), -1, inputs)
    patches = shaped(ops.gather(pixels, sources.ravel().astype(np.int32), 0), points, -1)
    spectra = shaped(product_of(_PATCH_IN, patches), points, tiles, inputs)
    mixed = shaped(product_of(spectra, ov.op.Constant(ov.Tensor(weights))), points, -1)
    tiled = shaped(product_of(_TILE_OUT, mixed), -1, outputs)
    pixels = ops.gather(tiled, targets.ravel().astype(np.int32), 0)
    return ops.transpose(shaped(pixels, 1, height, width, outputs), np.array([0, 3, 1, 2]))
