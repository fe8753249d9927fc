"""Eight-bit convolutions as Q/DQ nodes, which is the only form in which TensorRT takes them."""

import numpy as np
import onnx_ir as ir
from onnx_ir.tape import Tape

from engine.backends.gpu.eight_bits import quantized_kernel
from engine.backends.gpu.surgery import constant, operand, weight_of
from engine.bundle.graphs import ENCODER
from engine.support.arrays import Array

QDQ_OPSET = 19  # the first with FP8, and with scales in FP16


def eight_bit_convolutions(
    graph: ir.Graph, steps: dict[str, float]
) -> dict[ir.Node, tuple[Array, float]]:
    """Each with its FP32 kernel, and its input's step."""
    names = {n: str(operand(n, 1).name).removeprefix(ENCODER) for n in graph if n.op_type == "Conv"}
    return {n: (weight_of(n, 1), steps[name]) for n, name in names.items() if name in steps}


def quantize(convolution: ir.Node, kernel: Array, step: float, precision: str) -> None:
    assert convolution.graph is not None
    (values, units), tape = quantized_kernel(kernel, precision), Tape()
    units = units.astype(np.float16).clip(min=np.finfo(np.float16).smallest_subnormal)
    scale = constant(tape, np.float16(step)), constant(tape, np.zeros((), values.dtype))
    x = tape.op("QuantizeLinear", [operand(convolution), *scale])
    convolution.replace_input_with(0, tape.op("DequantizeLinear", [x, *scale]))
    weight = (constant(tape, part) for part in (values, units, np.zeros_like(units, values.dtype)))
    convolution.replace_input_with(1, tape.op("DequantizeLinear", list(weight), {"axis": 0}))
    convolution.graph.insert_before(convolution, tape.nodes)
