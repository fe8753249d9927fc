"""Pictures that stay on the device get the edit that the host gives them.

The tests run on CPU tensors over the fake driver, and on each GPU backend that is at hand.
"""

from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from dmit_core.config import FrameRule
from engine import InputError, Translator, UsageError
from engine.backends import GPU_BACKENDS, open_backend
from engine.gpu.dlpack import device_editor, on_gpu
from tests.gpu.conftest import require_library
from tests.gpu.fake_driver import BackendOnFakeDriver
from tests.helpers import noise, psnr

BOX = [165, 115, 200, 200]  # of the portrait's face
LANDMARKS = [[222, 192], [305, 188], [266, 232], [230, 275], [303, 272]]


class Pair:
    """One model on the host, in FP32, and on a device."""

    def __init__(self, bundle, backend):
        self.host = Translator(bundle.folder, backend="onnxruntime")
        self.backend = backend

    def editor(self, temporal=False, **options):
        request = self.host.prepare(**options)
        return device_editor(self.backend, self.host.manifest, request, temporal), request

    def tensor(self, array):
        return torch.tensor(np.ascontiguousarray(array), device=self.backend.device)

    def translate(self, images, **options):
        given = self.tensor(images)
        result = self.editor(**options)[0].translate(given)
        assert (result.device, result.dtype) == (given.device, given.dtype)
        assert (given.cpu().numpy() == images).all()
        return result.cpu().numpy(), self.host.translate(images, **options)

    def stream(self, frames, temporal=True, **options):
        editor, request = self.editor(temporal, **options)
        results = editor.stream(map(self.tensor, frames), 3, lambda: request)
        expected = self.host.stream(frames, temporal=temporal, **options)
        return [result.picture.cpu().numpy() for result in results], list(expected)


@pytest.fixture(scope="module", params=["fake driver", *GPU_BACKENDS])
def pairs(request, bundles):
    if request.param in GPU_BACKENDS:
        request.getfixturevalue("gpu")
        require_library(request.param)

    def backend(bundle):
        if request.param in GPU_BACKENDS:
            return open_backend(bundle, request.param, "auto")[1]
        return BackendOnFakeDriver(bundle)

    tiny, faces = (Pair(bundles[name], backend(bundles[name])) for name in ("tiny", "faces"))
    with closing(tiny.backend), closing(faces.backend):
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


def test_a_reduced_frame_that_keeps_no_detail(pairs, monkeypatch):
    manifest = replace(pairs[0].host.manifest, frame=FrameRule(32, keeps_detail=False))
    monkeypatch.setattr(pairs[0].host, "manifest", manifest)
    monkeypatch.setattr(pairs[0].host._editor, "_manifest", manifest)
    image = noise(60, 70, 3)
    assert_same_edit(*pairs[0].translate(image, domain="winter"), image)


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
def test_a_clip_is_steadied_as_on_the_host(pairs, portrait, region, dtype):
    """On a face, steadying does less than rounding to 8 bits would."""
    scene = portrait[:400] if region == "faces" else portrait[::8, ::8]
    levels = (scene + np.random.default_rng(0).normal(0, 8, (7, *scene.shape))).clip(0, 255)
    levels[5:] = 255 - levels[5:]  # a cut
    frames = (levels / 255 * np.iinfo(dtype).max).astype(dtype)
    pair = pairs[region == "faces"]
    options = {"domain": "smile", "faces": [LANDMARKS] * 7} if region == "faces" else {}
    options = {"domain": "winter"} | options
    result, expected = map(np.array, pair.stream(frames, **options))
    alone, hosts_alone = np.array(pair.stream(frames, temporal=False, **options), float)
    assert_same_edit(result, expected, frames)
    ours, hosts = result - alone, expected - hosts_alone
    assert np.corrcoef(ours.ravel(), hosts.ravel())[0, 1] > 0.9
    assert psnr(*(255 / np.iinfo(dtype).max * x[[0, 5]] for x in (result, alone))) > 60


def test_a_stream_copies_each_frame_and_takes_the_request_of_the_moment(pairs):
    pair, frames = pairs[0], [*noise(4, 16, 16, 3), *noise(2, 20, 16, 3)]
    editor, summer = pair.editor(domain="summer")
    requests = iter([summer] * 2 + [pair.host.prepare(domain="winter")] * 4)

    def decoder():
        memory = pair.tensor(noise(20, 16, 3))
        for frame in frames:
            yield memory[: len(frame)].copy_(pair.tensor(frame))
        yield memory.float()

    results = []
    with pytest.raises(InputError, match="uint8 or uint16"):
        for result in editor.stream(decoder(), 3, requests.__next__):
            results.append(result.picture.cpu().numpy())
    for index, (result, frame) in enumerate(zip(results, frames, strict=True)):
        expected = pair.host.translate(frame, domain="summer" if index < 2 else "winter")
        assert_same_edit(result, expected, frame)


def test_any_dlpack_array_is_taken(pairs):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    pair, image = pairs[0], noise(16, 16, 3)
    result = pair.editor(domain="winter")[0].translate(Foreign(pair.tensor(image)))
    assert on_gpu(Foreign(result)) == result.is_cuda
    assert_same_edit(result.cpu().numpy(), pair.host.translate(image, domain="winter"), image)


@pytest.mark.parametrize(
    ("shape", "options", "error", "cause"),
    [
        ((3, 64, 64), {"region": "frame"}, InputError, r"\(height, width, 3\)"),
        ((64, 64, 3), {}, UsageError, "give faces"),
        ((2, 64, 64, 3), {"faces": [[]]}, UsageError, "an entry for every picture"),
        ((1, 64, 64, 3), {"faces": [[99, 99, 9, 9]]}, UsageError, "outside the picture"),
        ((1, 64, 64, 3), {"faces": [[]], "select": "largest"}, UsageError, "only the faces"),
    ],
)
def test_errors(pairs, shape, options, error, cause):
    with pytest.raises(error, match=cause):
        pairs[1].editor(domain="smile", **options)[0].translate(pairs[1].tensor(noise(*shape)))


def test_a_cpu_backend_does_not_copy_a_gpu_picture_quietly(bundles):
    assert not on_gpu(noise(8, 8, 3)) and not on_gpu([[0, 0, 0]])
    with Translator(bundles["tiny"].folder, backend="onnxruntime") as host:
        request = host.prepare(domain="winter")
        with pytest.raises(UsageError, match="the backend is not"):
            device_editor(host._backend, host.manifest, request)
