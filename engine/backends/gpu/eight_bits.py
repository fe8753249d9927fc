"""Which convolutions a GPU runs in INT8 or FP8, and with what numbers.

They are the bottleneck's, whose inputs a norm writes. The input has one scale, which comes from
the bundle's calibration, and the kernel has one for each output channel.
"""

import re
from typing import NamedTuple

import ml_dtypes
import numpy as np

from engine.backends.rounding import whole_kernel
from engine.bundle import Ranges
from engine.errors import BackendError
from engine.support.arrays import Array

BOTTLENECK = re.compile(r"(content_encoder|generator\.blocks)\.\d+\.(first|second)\.conv\.weight")
LANES = 32  # the depth of one eight-bit tensor core instruction


class Format(NamedTuple):
    dtype: np.dtype
    peak: int
    least_capability: int


FORMATS = {
    "int8": Format(np.dtype(np.int8), 127, 80),
    "fp8": Format(np.dtype(ml_dtypes.float8_e4m3fn), 448, 89),
}


def input_steps(ranges: Ranges, precision: str) -> dict[str, float]:
    """By its weight's name, what one unit of each eight-bit convolution's input stands for."""
    if precision not in FORMATS:
        return {}
    return {  # TensorRT takes them in FP16
        name: float(np.float16(np.abs(ends).max() / FORMATS[precision].peak))
        for name, ends in ranges.items()
        if BOTTLENECK.fullmatch(name) and len(ends[0]) % LANES == 0
    }


def check_support(ranges: Ranges, precision: str, capability: int) -> None:
    if not ranges:
        raise BackendError(f"this bundle has no {precision}: export it with --calibrate")
    if not input_steps(ranges, precision):
        raise BackendError(f"{precision} needs a bottleneck of a multiple of {LANES} channels")
    if capability < (least := FORMATS[precision].least_capability):
        raise BackendError(f"{precision} needs compute capability {least}, not {capability}")


def quantized_kernel(kernel: Array, precision: str) -> tuple[Array, Array]:
    """The kernel in eight bits, and what one unit stands for in each output channel."""
    dtype, peak, _ = FORMATS[precision]
    if precision == "int8":
        values, units = whole_kernel(kernel, peak)
    else:
        units = np.abs(kernel).max((1, 2, 3), keepdims=True).clip(min=1e-30) / peak
        values = (kernel / units).clip(-peak, peak)
    return values.astype(dtype), units.ravel().astype(np.float32)
