import av
import numpy as np
import pytest
import torch

from engine import InputError, Surface, Translator, UsageError
from engine.media.video.frames import frame_picture, plane_arrays
from engine.pixels.colours import standard_yuv
from tests.clips import as_frame, rgb
from tests.helpers import as_surface, noise, psnr, worst


@pytest.fixture(scope="module")
def on_torch():
    with Translator(precision="fp32", face_detector="cascade", pixels="torch") as translator:
        yield translator


@pytest.mark.parametrize(("matrix", "tag"), [("bt601", 6), ("bt709", 1), ("bt2020", 9)])
@pytest.mark.parametrize(("name", "bits"), [("nv12", 8), ("p010le", 10)])
@pytest.mark.parametrize("full_range", [False, True])
def test_a_surface_has_ffmpegs_colours(matrix, tag, name, bits, full_range):
    frame = av.VideoFrame(16, 16, name)
    frame.colorspace, frame.color_range = tag, 1 + full_range
    ours, theirs = standard_yuv(matrix, full_range, "sdr", bits), frame_picture(frame, 1).colours
    colours = np.vstack([noise(3, 50), np.ones(50)])
    values = np.vstack([ours.from_rgb @ colours, np.ones(50)])
    assert worst(theirs.to_rgb @ values, colours[:3]) < 1.5  # swscale's own tables
    assert (ours.peak, ours.step) == (theirs.peak, theirs.step)


@pytest.mark.parametrize(("name", "bits"), [("nv12", 8), ("p010le", 10)])
def test_a_surface_is_edited_as_the_same_pyav_frame_is(faces, frame, name, bits):
    surface, source = as_surface(frame, bits), as_frame(frame, name, (6, 1))
    for plane, rows in zip(plane_arrays(source), np.split(surface.data, [300]), strict=True):
        plane[...] = rows.reshape(plane.shape)
    result = faces.translate(surface, domain="smile")
    planes = plane_arrays(faces.translate(source, domain="smile"))
    expected = np.vstack([plane.reshape(-1, 256) for plane in planes]) / 256 ** (bits > 8)
    before, after = (s.data / 256 ** (bits > 8) for s in (surface, result))
    assert result.matrix == "bt601" and psnr(after, expected) > psnr(before, expected) + 15


@pytest.mark.parametrize(
    ("surface", "cause"),
    [
        (Surface(noise(16, 16)), r"height \* 3 / 2"),
        (Surface(noise(24, 15)), "even"),
        (Surface(noise(24, 16, 3)), "shape"),
        (Surface(noise(24, 16) / 2), "uint8 or uint16"),
        (Surface(noise(24, 16), matrix="709"), "one of bt601, bt709, bt2020"),
        (Surface(noise(24, 16), transfer="hdr"), "one of sdr, pq, hlg"),
    ],
)
def test_bad_surfaces(seasons, surface, cause):
    with pytest.raises(InputError, match=cause):
        seasons.translate(surface, domain="winter")


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p10le", "p010le", "gray"])
@pytest.mark.parametrize("region", ["faces", "frame"])
def test_pyav_frames_go_to_the_device_in_their_own_planes(faces, on_torch, frame, pix_fmt, region):
    source = as_frame(frame[:, 40:220], pix_fmt, (6, 2))
    options = {"domain": "smile", "region": region, "pixel_aspect": 1.1}
    (ours,), (hosts,) = (list(t.stream([source], **options)) for t in (on_torch, faces))
    assert ours.format.name == pix_fmt
    assert psnr(rgb(ours), rgb(hosts)) > max(45, psnr(rgb(source), rgb(hosts)) + 10)


def test_a_cpu_tensor_comes_back_as_one_from_either_library(faces, on_torch, frame):
    expected = faces.translate(frame, domain="smile")
    for translator in (faces, on_torch):
        with torch.inference_mode():
            result = translator.translate(torch.tensor(frame), domain="smile")
        assert isinstance(result, torch.Tensor) and psnr(result.numpy(), expected) > 50
    assert (faces.pixels, on_torch.pixels) == ("opencv", "torch")
    with pytest.raises(UsageError, match="unknown pixels"):
        Translator(pixels="cupy")
