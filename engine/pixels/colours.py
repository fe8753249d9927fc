"""How the values in a picture's planes stand for the RGB that the networks see."""

from functools import cache

import numpy as np

from engine.support.arrays import Array

# The signals that the networks are shown as black and as white. HDR's go far above a sheet of
# paper (ITU-R BT.2408), and teeth painted up there would glow.
SHOWN_SIGNALS = {"sdr": (0.0, 1.0), "pq": (0.2, 0.58), "hlg": (0.0, 0.75)}
LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


class Colours:
    """Affine maps between the planes' values and RGB in 0..255. Equal ones are one object."""

    def __init__(self, to_signal: Array, bits: int, transfer: str = "sdr", spare_bits: int = 0):
        """`to_signal` gives RGB in 0..1 from values of `bits`, stored above `spare_bits` zeros."""
        black, white = SHOWN_SIGNALS[transfer]
        self.step = 1 << spare_bits
        self.peak = ((1 << bits) - 1) * self.step
        scale = 255 / (white - black)
        linear, offset = scale * to_signal[:, :-1] / self.step, scale * (to_signal[:, -1] - black)
        inverse = np.linalg.pinv(linear)
        self.to_rgb = np.column_stack([linear, offset])
        self.from_rgb = np.column_stack([inverse, -inverse @ offset])

    @property
    def is_deep(self) -> bool:
        return self.peak > 255


RGB_8, RGB_16 = (Colours(np.eye(3, 4) / ((1 << bits) - 1), bits) for bits in (8, 16))


@cache
def standard_yuv(matrix: str, full_range: bool, transfer: str, bits: int) -> Colours:
    """For deep values that are stored in the high bits of 16, as in P010."""
    red, blue = LUMA_WEIGHTS[matrix]
    luma, unit = np.array([red, 1 - red - blue, blue]), 1 << (bits - 8)
    chroma = (np.eye(3)[[2, 0]] - luma) / [[2 - 2 * blue], [2 - 2 * red]]
    ranges = np.full(3, (1 << bits) - 1) if full_range else unit * np.array([219, 224, 224])
    linear = np.linalg.inv(ranges[:, None] * np.vstack([luma, chroma]))
    zeros = unit * np.array([0 if full_range else 16, 128, 128])
    return Colours(np.column_stack([linear, -linear @ zeros]), bits, transfer, -bits % 8)
