"""NVENC's formats and NVDEC's frames, as far as they can be checked with no GPU."""

import av
import numpy as np
import pytest

from engine import InputError
from engine.media.formats import CODECS
from engine.media.video import nvdec
from engine.media.video.choice import nearest_format
from engine.media.video.decoder import VideoReader
from engine.media.video.frames import convert, display_matrix, plane_arrays
from tests.clips import as_frame


@pytest.mark.parametrize("codec", ["h264_nvenc", "hevc_nvenc", "av1_nvenc"])
@pytest.mark.parametrize(
    ("source", "chosen"),
    [("yuv420p", "yuv420p"), ("yuv420p10le", "p010le"), ("p010le", "p010le"), ("yuv444p",) * 2],
)
def test_nvenc_keeps_the_depth_and_the_chroma(codec, source, chosen):
    assert nearest_format(av.VideoFrame(64, 64, source), CODECS[codec]) == chosen


def test_a_p010_frame_is_encoded_with_ten_bits():
    assert nearest_format(av.VideoFrame(64, 64, "p010le"), CODECS["hevc"]) == "yuv420p10le"


def write_turned(path, picture, encoder, pix_fmt, full_range=False):
    coding = 1, 1 + full_range
    with av.open(path, "w") as container:
        track = container.add_stream(encoder, 30, width=64, height=64, pix_fmt=pix_fmt)
        track.codec_context.colorspace, track.codec_context.color_range = coding
        track.set_display_rotation(90)
        for number in range(3):
            frame = as_frame(picture[number : 64 + number, :64], pix_fmt, coding)
            frame.pts = number
            container.mux(track.encode(frame))
        container.mux(track.encode())


class InSoftware:
    """A real decoder that knows nothing of the container, and gives NVDEC's formats."""

    def __init__(self, name, surface):
        decoder = av.CodecContext.create({"av1": "libdav1d"}.get(name, name), "r")
        vars(self).update(decoder=decoder, surface=surface)

    def __setattr__(self, field, value):
        setattr(self.decoder, field, value)

    def decode(self, packet):
        return [convert(frame, self.surface) for frame in self.decoder.decode(packet)]


def decoded(path, **settings):
    reader = VideoReader(path, **settings)
    frames = list(reader.frames())
    reader.close()
    return frames


@pytest.mark.parametrize(
    ("encoder", "pix_fmt", "surface", "full_range"),
    [
        ("libx264", "yuv420p", "nv12", False),
        ("libx264", "yuv420p", "nv12", True),
        ("libx265", "yuv420p10le", "p010le", False),
        ("libx265", "yuv420p12le", "p012le", False),
        ("libsvtav1", "yuv420p10le", "p010le", False),
    ],
)
def test_nvdec_gives_the_frames_that_software_does(
    tmp_path, frame, monkeypatch, encoder, pix_fmt, surface, full_range
):
    write_turned(path := tmp_path / "in.mp4", frame[100:, 100:], encoder, pix_fmt, full_range)
    monkeypatch.setattr(nvdec, "hardware_decoder", lambda name: InSoftware(name, surface))
    for ours, plain in zip(decoded(path, nvdec=True), decoded(path), strict=True):
        tags = [
            (f.format.name, f.pts, f.duration, f.color_range, f.key_frame) for f in (ours, plain)
        ]
        assert tags[0] == tags[1]
        assert display_matrix(plain) and display_matrix(ours) == display_matrix(plain)
        assert all(map(np.array_equal, plane_arrays(ours), plane_arrays(plain)))


def test_av1_gets_as_far_as_asking_for_the_gpu(tmp_path, frame, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    write_turned(path := tmp_path / "in.mp4", frame, "libsvtav1", "yuv420p")
    with pytest.raises(InputError, match="cannot decode with NVDEC"):
        VideoReader(path, nvdec=True)
    with pytest.raises(InputError, match="NVDEC cannot decode ffv1"):
        nvdec.hardware_decoder("ffv1")
