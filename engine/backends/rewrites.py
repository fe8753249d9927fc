"""Rewrites convolutions in an OpenVINO model of fixed size into cheaper ones that equal them."""

from itertools import product
from typing import Any

import numpy as np

from engine.arrays import Array
from engine.backends.libraries import import_openvino

ov = import_openvino()
ops = ov.opset13

# Winograd's F(4×4, 3×3), after Lavin and Gray (2016): a 6×6 patch gives a 4×4 tile with a quarter
# of the multiplications. Each matrix acts on one axis.
TILE, PATCH = 4, 6
_POINTS = np.array([0, 1, -1, 2, -0.5])  # and infinity; these keep the rounding error small
WINOGRAD_CHANNELS, WINOGRAD_PIXELS = 128, 32 * 32  # below either, the transforms cost the gain


def _powers(count: int) -> Array:
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


def _on_both_axes(matrix: Array) -> Array:
    return np.kron(matrix, matrix).astype(np.float32)


_KERNEL_IN = _on_both_axes(_powers(3))
_PATCH_IN = _on_both_axes(np.linalg.inv(_powers(PATCH)).T)
_TILE_OUT = _on_both_axes(_powers(TILE).T)


def rewrite_convolutions(model: Any, precision: str) -> None:
    for node in model.get_ordered_ops():
        if node.get_type_name() != "Convolution" or list(node.get_strides()) != [1, 1]:
            continue
        kernel = node.input_value(1).get_node().data
        outputs, inputs, side, _ = kernel.shape
        _, _, height, width = node.output(0).shape
        users = [port.get_node() for port in node.output(0).get_target_inputs()]
        if [user.get_type_name() for user in users] == ["AvgPool"]:
            pooled = _strided(node, np.mean(_shifted_by_one(kernel), axis=0))
            users[0].output(0).replace(pooled.output(0))
        elif outputs <= 4 and side == 7 and height % 2 == width % 2 == 0:
            # Three channels leave most vector lanes idle; four pixels' worth fills them.
            blocks = _strided(node, np.concatenate(_shifted_by_one(kernel)))
            node.output(0).replace(ops.depth_to_space(blocks, "blocks_first", 2).output(0))
        elif (
            precision == "fp32"  # the transforms would multiply a half type's rounding error
            and side == 3
            and min(inputs, outputs) >= WINOGRAD_CHANNELS
            and height * width >= WINOGRAD_PIXELS
            and _is_reflection(node.input_value(0).get_node())
        ):
            unpadded = node.input_value(0).get_node().input_value(0)
            node.output(0).replace(_winograd(unpadded, kernel).output(0))
    model.validate_nodes_and_infer_types()


def _is_reflection(node: Any) -> bool:
    return node.get_type_name() == "Pad" and node.get_attributes()["pad_mode"] == "reflect"


def _shifted_by_one(kernel: Array) -> list[Array]:
    """The kernel of each pixel in a 2×2 block, over the window that the four share."""
    shifts = product((0, 1), repeat=2)
    return [np.pad(kernel, [(0, 0), (0, 0), (y, 1 - y), (x, 1 - x)]) for y, x in shifts]


def _strided(node: Any, kernel: Array) -> Any:
    pads = node.get_pads_begin(), node.get_pads_end()
    return ops.convolution(node.input_value(0), ops.constant(kernel), [2, 2], *pads, [1, 1])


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
