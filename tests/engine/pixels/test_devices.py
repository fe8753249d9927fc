"""What each implementation of the pixel protocol must do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.pixels.geometry import shift
from engine.pixels.opencv.device import OpenCvPixels
from engine.pixels.protocol import Overlay
from engine.pixels.pytorch.device import TorchPixels
from tests.helpers import loaded, noise, worst

BOTH = OpenCvPixels(), TorchPixels("cpu")


def composited(pixels, picture, paints, matrices, cover=None):
    batch = loaded(pixels, picture)
    maps = (None if m is None else pixels.upload(np.array(m, np.float32)) for m in (paints, cover))
    batch.composite([0] * len(paints), matrices, Overlay(*maps, None), whole=False)
    batch.finish()
    return batch.pictures[0].result().astype(int)


@pytest.mark.parametrize("corner", [3, 4, 5])
def test_paint_in_one_place_does_not_resample_the_rest(pixels, corner):
    """In a video the painted box changes with every frame, and the rest has to hold still."""
    paint = np.zeros((3, 32, 32))
    paint[:, 16:26, 16:26] = np.random.default_rng(0).normal(0, 30, (3, 10, 10))
    with_a_speck = paint.copy()
    with_a_speck[:, corner, corner] = 20
    grey, matrices = np.full((170, 170, 3), 128, np.uint8), [np.diag([5.3, 5.3, 1])]
    one, other = (composited(pixels, grey, [p], matrices)[70:, 70:] for p in (paint, with_a_speck))
    assert one.std() > 5
    assert worst(one, other) <= 1


def test_overlays_that_overlap_are_composited_in_order(pixels):
    paints, cover = (
        [np.full((3, 16, 16), level) for level in (20, 60)],
        np.full((2, 1, 16, 16), 0.5),
    )
    picture = np.full((40, 40, 3), 200, np.uint8)
    result = composited(pixels, picture, paints, [shift(4, 4), shift(12, 12)], cover)
    assert [result[n, n, 0] for n in (1, 8, 16, 24, 36)] == [200, 120, 120, 160, 200]


@given(st.floats(-60, 160), st.floats(-60, 130), st.floats(0.3, 6), st.floats(-3.2, 3.2))
def test_the_devices_crop_and_composite_alike_anywhere(x, y, step, angle):
    rows, columns = np.mgrid[:90, :121]
    picture = np.dstack([2 * rows, 2 * columns, rows + columns]).astype(np.uint8)
    a, b = step * np.cos(angle), step * np.sin(angle)
    matrix = np.array([[a, -b, x], [b, a, y], [0, 0, 1]])
    host, device = (np.asarray(loaded(p, picture).crop([0], [matrix], (16, 12))) for p in BOTH)
    assert worst(host, device) <= 2  # each halving rounds up on the host
    bump = np.sin(np.linspace(0, np.pi, 16)) ** 4
    paints = [np.stack([12 * np.outer(bump, bump)] * 3)]
    assert worst(*(composited(p, picture, paints, [matrix]) for p in BOTH)) <= 1


@pytest.mark.parametrize("count", [1, 2, 7, 33])
def test_a_scan_is_the_recurrence(pixels, count):
    values = noise(count, 2, 3, 3).astype(np.float32)
    rates = np.random.default_rng(0).choice(np.float32([0.08, 0.4, 1]), (count, 1, 3, 3))
    rates[0], expected = 1, [values[0]]
    for value, rate in zip(values[1:], rates[1:], strict=True):
        expected.append(expected[-1] + rate * (value - expected[-1]))
    assert worst(pixels.scan(pixels.upload(values), pixels.upload(rates)), expected) < 1e-3
