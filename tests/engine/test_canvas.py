import numpy as np
import pytest

from engine.canvas import Overlay, array_canvas


@pytest.mark.parametrize("corner", [3, 4, 5])
def test_paint_in_one_place_does_not_resample_the_rest(corner):
    """In a video the painted box changes with every frame, and the rest has to hold still."""
    paint = np.zeros((32, 32, 3), np.float32)
    paint[16:26, 16:26] = np.random.default_rng(0).normal(0, 30, (10, 10, 3))
    with_a_speck = paint.copy()
    with_a_speck[corner, corner] = 20

    def laid(paint):
        canvas = array_canvas(np.full((170, 170, 3), 128, np.uint8))
        canvas.lay(Overlay(paint, None, None), np.diag([5.3, 5.3, 1]))
        return canvas.result()[70:, 70:].astype(int)

    assert laid(paint).std() > 5
    assert np.abs(laid(paint) - laid(with_a_speck)).max() <= 1
