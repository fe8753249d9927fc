import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import InputError
from engine.media.video.frames import convert, frame_picture, plane_arrays
from tests.clips import MILLISECOND, as_frame, rgb
from tests.helpers import noise, psnr, worst

LUMA_WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # of red and blue


@given(
    st.tuples(*[st.integers(0, 255)] * 3),
    st.sampled_from(sorted(LUMA_WEIGHTS)),
    st.booleans(),
    st.sampled_from([("yuv420p", 8), ("yuv422p10le", 10), ("yuv444p12le", 12)]),
)
def test_colours_follow_the_standards(colour, matrix, full_range, kind):
    (name, bits), (red, blue), (r, g, b) = kind, LUMA_WEIGHTS[matrix], np.array(colour) / 255
    y = red * r + (1 - red - blue) * g + blue * b
    chroma = np.array([(b - y) / (1 - blue), (r - y) / (1 - red)]) / 2
    unit, peak = 2 ** (bits - 8), 2**bits - 1
    if full_range:
        values = [peak * y, *(128 * unit + peak * chroma)]
    else:
        values = [unit * (16 + 219 * y), *(unit * (128 + 224 * chroma))]
    frame = av.VideoFrame(16, 16, name)
    frame.colorspace, frame.color_range = matrix, 1 + full_range
    colours = frame_picture(frame, 1).colours
    assert worst(colours.to_rgb @ [*values, 1], colour) < 1.5  # swscale's own tables
    assert worst(colours.from_rgb @ [*colours.to_rgb @ [*values, 1], 1], values) < 1e-6


@pytest.mark.parametrize(
    "pix_fmt",
    ["yuv420p", "yuvj420p", "yuv422p10le", "nv12", "p010le", "yuyv422", "bgra", "rgb24", "gray"],
)
def test_a_frame_is_edited_as_its_rgb_picture_is(faces, frame, pix_fmt):
    source = as_frame(frame, pix_fmt, (6, 2) if pix_fmt in ("yuvj420p", "gray") else (1, 1))
    source.pts, source.time_base, source.duration = 40, MILLISECOND, 33
    before = rgb(source).copy()
    result = faces.translate(source, domain="smile")
    assert (result.format.name, result.time, result.duration) == (pix_fmt, 0.04, 33)
    np.testing.assert_array_equal(rgb(source), before)
    expected = faces.translate(before, domain="smile")
    assert psnr(rgb(result), expected) > psnr(before, expected) + 8
    np.testing.assert_array_equal(rgb(result)[250:], before[250:])


def test_a_whole_frame_model_on_planes(seasons, frame):
    source = as_frame(frame, "yuv444p")
    expected = seasons.translate(rgb(source), domain="winter")
    assert psnr(rgb(seasons.translate(source, domain="winter")), expected) > 35


def test_a_decoders_own_buffers_are_left_alone(faces, frame):
    buffer = np.ascontiguousarray(as_frame(frame).to_ndarray())
    kept = buffer.copy()
    result = faces.translate(av.VideoFrame.from_numpy_buffer(buffer, "yuv420p"), domain="smile")
    assert (result.to_ndarray() != kept).any()
    np.testing.assert_array_equal(buffer, kept)


def test_values_outside_the_rgb_cube_survive(generator_alone):
    source = av.VideoFrame.from_ndarray(noise(96, 64), "yuv420p")
    result = generator_alone.translate(source, domain="smile", faces=[[2, 2, 12, 12]])
    for before, after in zip(plane_arrays(source), plane_arrays(result), strict=True):
        np.testing.assert_array_equal(after[len(after) // 2 :], before[len(after) // 2 :])
    assert (convert(result, "gray").to_ndarray() != convert(source, "gray").to_ndarray()).any()


def test_a_colour_matrix_that_ffmpeg_lacks_is_named(faces):
    source = av.VideoFrame(16, 16, "yuv420p")
    source.colorspace = 14  # ICtCp
    with pytest.raises(InputError, match="colour matrix 14"):
        faces.translate(source, domain="smile")
