"""Pictures that stay on the device get the edit that the host gives them.

The tests run on CPU tensors over the fake driver, and on each GPU backend that is at hand.
"""

import os
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from dmit_core.config import FrameRule
from engine import InputError, Surface, Translator, UsageError
from engine.backends import GPU_BACKENDS
from tests.gpu.conftest import require_library
from tests.gpu.fake_driver import BackendOnFakeDriver
from tests.helpers import as_surface, noise, psnr, scene

DETECTOR = os.environ.get("DMIT_FACE_DETECTOR", "cascade")
BOX = [165, 115, 200, 200]  # of the portrait's face
LANDMARKS = [[222, 192], [305, 188], [266, 232], [230, 275], [303, 272]]


class Pair:
    """One model on the host, in FP32, and on a device."""

    def __init__(self, bundle, backend):
        self.bundle, self.backend = bundle, backend
        self.host = Translator(bundle, backend="onnxruntime", face_detector=DETECTOR, batch=6)
        backend = backend if backend in GPU_BACKENDS else BackendOnFakeDriver(bundle)
        self.device = Translator(bundle, backend=backend, face_detector=DETECTOR, batch=6)
        assert (self.host.pixels, self.device.pixels) == ("opencv", "torch")

    def tensor(self, array):
        if isinstance(array, Surface):
            return replace(array, data=self.tensor(array.data))
        device = "cuda" if self.backend in GPU_BACKENDS else "cpu"
        return torch.tensor(np.ascontiguousarray(array), device=device)

    def translate(self, images, **options):
        given = self.tensor(images)
        result = self.device.translate(given, **options)
        assert (result.device, result.dtype) == (given.device, given.dtype)
        assert (given.cpu().numpy() == images).all()
        return result.cpu().numpy(), self.host.translate(images, **options)

    def stream(self, frames, **options):
        results = self.device.stream(map(self.tensor, frames), **options)
        return list(map(values_of, results)), list(self.host.stream(frames, **options))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.device.close()


def values_of(picture):
    data = picture.data if isinstance(picture, Surface) else picture
    return data.cpu().numpy() if isinstance(data, torch.Tensor) else data


@pytest.fixture(scope="module", params=["fake driver", *GPU_BACKENDS])
def pairs(request, bundles):
    if request.param in GPU_BACKENDS:
        request.getfixturevalue("gpu")
        require_library(request.param)
    with (
        Pair(bundles["tiny"], request.param) as tiny,
        Pair(bundles["faces"], request.param) as faces,
    ):
        yield tiny, faces


def assert_same_edit(result, expected, original):
    """Near the host's result, and much nearer than the picture was before the edit."""
    unit = 257 if original.dtype == np.uint16 else 1
    assert result.shape == expected.shape
    decibels = psnr(result / unit, expected / unit)
    assert decibels >= 45 and decibels >= psnr(original / unit, expected / unit) + 15


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 32, 48, 3), {}),
        ((37, 50, 3), {"strength": 0.5}),
        ((8, 8, 3), {"style": "random", "seed": 1}),
        ((2, 90, 125, 3), {"max_size": 64}),
        ((2, 16, 16, 3), {"samples": 3, "seed": 1}),
        ((2, 16, 16, 3), {"domain": np.eye(2), "style": np.eye(2, 8)}),
    ],
)
def test_whole_frames(pairs, shape, options):
    images = noise(*shape)
    result, expected = pairs[0].translate(images, **{"domain": "winter"} | options)
    assert_same_edit(result, expected, images[:, None] if "samples" in options else images)


def test_a_reduced_frame_that_keeps_no_detail(pairs):
    bundle, image = pairs[0].bundle, noise(60, 70, 3)
    manifest = replace(bundle.manifest, frame=FrameRule(32, keeps_detail=False))
    with Pair(replace(bundle, manifest=manifest), pairs[0].backend) as pair:
        assert_same_edit(*pair.translate(image, domain="winter"), image)


@pytest.mark.parametrize("options", [{}, {"strength": 1.5}, {"max_size": 128}])
def test_a_face_model_on_whole_frames(pairs, portrait, options):
    image = cv2.resize(portrait[20:380, 85:460], (150, 144), interpolation=cv2.INTER_AREA)
    assert_same_edit(*pairs[1].translate(image, domain="smile", region="frame", **options), image)


@pytest.mark.parametrize("scale", [0.2, 0.5, 1.8])
def test_faces_in_1080p_frames(pairs, portrait, scale):
    """A box, landmarks, a face at the edge, and none."""
    face = cv2.resize(portrait, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    frames, cut = np.full((4, 1080, 1920, 3), 90, np.uint8), round(150 * scale)
    frames[:2, : len(face), 700 : 700 + face.shape[1]] = face
    frames[2, : len(face), : face.shape[1] - cut] = face[:, cut:]
    marks = scale * np.array(LANDMARKS)
    faces = [[scale * np.array(BOX) + (700, 0, 0, 0)], marks + np.array([700, 0])]
    faces += [[marks - (cut, 0)], []]
    result, expected = pairs[1].translate(frames, domain="smile", faces=faces)
    for ours, hosts, frame in zip(result[:3], expected, frames, strict=False):
        edited = (hosts != frame).any(axis=2)
        assert_same_edit(ours[edited], hosts[edited], frame[edited])
    assert (result[3] == frames[3]).all() and (result[:, :, 1700:] == 90).all()


def test_sixteen_bits_are_kept_outside_the_edit(pairs, portrait):
    deep = portrait[None].astype(np.uint16) * 256 + noise(1, *portrait.shape)
    result, expected = pairs[1].translate(deep, domain="smile", faces=[LANDMARKS])
    assert_same_edit(result, expected, deep)
    assert (result[:, 450:] == deep[:, 450:]).all()
    corner = deep[:, :40, :40]
    assert_same_edit(*pairs[0].translate(corner, domain="winter"), corner)


@pytest.mark.parametrize(("region", "dtype"), [("faces", np.uint16), ("frame", np.uint8)])
def test_a_clip_is_smoothed_as_on_the_host(pairs, portrait, region, dtype):
    """On a face, smoothing does less than rounding to 8 bits would."""
    scene = portrait[:400] if region == "faces" else portrait[::8, ::8]
    levels = (scene + np.random.default_rng(0).normal(0, 8, (7, *scene.shape))).clip(0, 255)
    levels[5:] = 255 - levels[5:]  # a cut
    frames = (levels / 255 * np.iinfo(dtype).max).astype(dtype)
    pair = pairs[region == "faces"]

    def edit(clip):
        smiling = {"domain": "smile", "faces": [LANDMARKS] * len(clip)}
        return pair.stream(clip, **(smiling if region == "faces" else {"domain": "winter"}))

    result, expected = map(np.array, edit(frames))
    alone, hosts_alone = np.concatenate([edit(frame[None]) for frame in frames], 1, dtype=float)
    assert_same_edit(result, expected, frames)
    ours, hosts = result - alone, expected - hosts_alone
    assert np.corrcoef(ours.ravel(), hosts.ravel())[0, 1] > 0.9
    assert psnr(*(255 / np.iinfo(dtype).max * x[[0, 5]] for x in (result, alone))) > 60


def test_a_stream_copies_each_frame_and_takes_the_request_of_the_moment(pairs):
    pair, frames = pairs[0], [*noise(4, 16, 16, 3), *noise(2, 20, 16, 3)]

    def decoder():
        memory = pair.tensor(noise(20, 16, 3))
        for index, frame in enumerate(frames):
            if index == 2:
                stream.update(domain="winter")
            yield memory[: len(frame)].copy_(pair.tensor(frame))
        yield memory.float()

    results, stream = [], pair.device.stream(decoder(), domain="summer", temporal=False)
    with pytest.raises(InputError, match="uint8 or uint16"):
        for result in stream:
            results.append(values_of(result))
    for index, (result, frame) in enumerate(zip(results, frames, strict=True)):
        expected = pair.host.translate(frame, domain="summer" if index < 2 else "winter")
        assert_same_edit(result, expected, frame)


def two_shots(face, scale=1):
    """Three faces that move, and then a cut to another wall with two."""
    first = [scene(face, (20 + 2.3 * k, 40), (210, 20 + k, 0.8), (460, 90 - k)) for k in range(8)]
    second = [scene(face, (90 - k, 30, 0.7), (380, 60 + 1.5 * k), wall=190) for k in range(7)]
    return [cv2.resize(frame, None, fx=scale, fy=scale) for frame in first + second]


@pytest.mark.parametrize("given_on", ["device", "host"])
@pytest.mark.parametrize(("kind", "scale"), [("rgb", 1), ("nv12", 3), ("p010", 1)])
def test_faces_are_found_and_tracked_across_a_cut(pairs, frame, kind, scale, given_on):
    pair, frames = pairs[1], two_shots(frame, scale)
    if kind != "rgb":
        frames = [as_surface(picture, 10 if kind == "p010" else 8) for picture in frames]
    given = map(pair.tensor, frames) if given_on == "device" else frames
    results = list(pair.device.translations(given, domain="smile"))
    expected = list(pair.host.translations(frames, domain="smile"))
    assert [r.faces for r in results] == [r.faces for r in expected] == [3] * 8 + [2] * 7
    assert type(results[0].picture) is type(
        frames[0] if given_on == "host" else pair.tensor(frames[0])
    )
    for result, hosts, original in zip(results, expected, frames, strict=True):
        ours, hosts, original = map(values_of, (result.picture, hosts.picture, original))
        edited, unit = hosts != original, 256 if kind == "p010" else 1
        assert psnr(ours[edited] / unit, hosts[edited] / unit) >= 40
        assert (ours[:12] == original[:12]).all()
        assert kind != "p010" or not ((ours | hosts) % 64).any()


@pytest.mark.parametrize(("select", "edited"), [("largest", [0, 1, 0]), (3, [0, 0, 1])])
def test_faces_are_selected(pairs, frame, select, edited):
    picture = two_shots(frame)[0]
    result, expected = pairs[1].translate(picture, domain="smile", select=select)
    assert [part.any() for part in np.array_split(result != picture, 3, axis=1)] == edited
    assert_same_edit(result, expected, picture)
    assert len(pairs[1].device.find_faces(pairs[1].tensor(picture))) == 3


@pytest.mark.parametrize("given_on", ["device", "host"])
def test_pictures_of_many_sizes_share_a_batch(pairs, frame, given_on):
    pictures = [frame, frame[20:210, 60:], scene(frame, (20, 40), (420, 60)), noise(9, 9, 3)]
    given = map(pairs[1].tensor, pictures) if given_on == "device" else pictures
    *results, last = map(values_of, pairs[1].device.stream(given, domain="smile", temporal=False))
    for result, picture in zip(results, pictures, strict=False):
        assert_same_edit(result, pairs[1].host.translate(picture, domain="smile"), picture)
    assert (last == pictures[-1]).all()


def test_a_style_example_may_be_on_the_device(pairs):
    pair, example = pairs[0], noise(40, 40, 3)
    ours = pair.device.prepare(domain="winter", style=pair.tensor(example)).style
    assert ours == pytest.approx(pair.host.prepare(domain="winter", style=example).style, abs=0.02)


def test_any_dlpack_array_is_taken(pairs):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    pair, image = pairs[0], noise(16, 16, 3)
    result = pair.device.translate(Foreign(pair.tensor(image)), domain="winter")
    assert_same_edit(values_of(result), pair.host.translate(image, domain="winter"), image)


@pytest.mark.parametrize(
    ("shape", "options", "error", "cause"),
    [
        ((3, 64, 64), {"region": "frame"}, InputError, r"\(height, width, 3\)"),
        ((2, 64, 64, 3), {"faces": [[]]}, UsageError, "an entry for every picture"),
        ((1, 64, 64, 3), {"faces": [[99, 99, 9, 9]]}, UsageError, "outside the picture"),
    ],
)
def test_errors(pairs, shape, options, error, cause):
    with pytest.raises(error, match=cause):
        pairs[1].device.translate(pairs[1].tensor(noise(*shape)), domain="smile", **options)


def test_a_cpu_backend_does_not_copy_a_gpu_picture_quietly(tiny_bundle):
    elsewhere = torch.empty(8, 8, 3, dtype=torch.uint8, device="meta")
    with pytest.raises(UsageError, match="copy it to the host"):
        Translator(tiny_bundle, backend="onnxruntime").translate(elsewhere, domain="winter")
