"""The fused op's hard cases, and its definition in float64."""

import numpy as np

from dmit_core.constants import EPSILON


def operands(shape, kind="noise", dtype=np.float16):
    """NHWC values of a kind, with a scale, a bias for each picture and a residual."""
    rng, (batch, _, _, channels) = np.random.default_rng(0), shape
    x = rng.standard_normal(shape) * rng.uniform(0.5, 2, channels) + rng.standard_normal(channels)
    if kind == "flat":
        x = np.full(shape, 300.25)
    elif kind == "large mean":
        x += 300
    elif kind == "corner":  # what zero padding makes of a flat frame
        x = np.full(shape, 300.0)
        x[:, 0, 0] = 100
    return {
        "x": x.astype(dtype),
        "scale": rng.uniform(0.5, 1.5, channels).astype(np.float32),
        "bias": rng.standard_normal((batch, channels), np.float32),
        "residual": rng.standard_normal(shape).astype(dtype),
    }


def reflect(values, border):
    return np.pad(values, [(0, 0), (border, border), (border, border), (0, 0)], mode="reflect")


def exact(variant, x, scale=1.0, bias=None, residual=0.0):
    x, axes = x.astype(np.float64), (1, 2, 3) if variant.across_channels else (1, 2)
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPSILON) * scale
    if bias is not None:
        y += bias[..., None, None, :]
    return reflect(np.where(y < 0, variant.slope * y, y) + residual, variant.border)


def assert_rounded(result, expected):
    """One step of FP16, which rounding the result alone can half use up; NaN fails."""
    assert result.shape == expected.shape
    assert (np.abs(result - expected) <= 2**-10 * np.maximum(np.abs(expected), 0.25)).all()
