"""The work of a batch does not grow with its frames or faces, and clips share a GPU's batches."""

import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from engine import BackendError, Translator
from engine.bundle import open_bundle
from engine.bundle.tasks import Task
from engine.edit.sharing import SharedBatches
from engine.pixels.opencv.device import OpenCvPixels
from tests.gpu.fake_driver import BackendOnFakeDriver
from tests.helpers import noise, scene, worst

# Each of these makes the host wait for a GPU.
WAITS = "item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__", "__index__"


def work_of_each_batch(monkeypatch, frame, batch, faces):
    """For the batch that finds the faces, and for one that tracks them."""
    places = [(20, 40), (230, 60), (440, 50)][:faces]
    frames = [
        torch.tensor(scene(frame, *((x + k / 2, y) for x, y in places))) for k in range(2 * batch)
    ]
    backend, counts = BackendOnFakeDriver(open_bundle("faces")), Counter()

    def count(patch, owner, name, label):
        real = getattr(owner, name)
        patch.setattr(owner, name, lambda *args: counts.update([label(*args)]) or real(*args))

    with (
        Translator(backend=backend, face_detector="cascade", batch=batch) as translator,
        monkeypatch.context() as patch,
    ):
        count(patch, backend, "enqueue", lambda task, *_: task.name)
        count(patch, translator._pixels, "mark", lambda: "waits")
        for name in WAITS:
            count(patch, torch.Tensor, name, lambda *_: "waits")
        stream, work = translator.translations(frames, domain="smile"), []
        for _ in range(2):
            assert [next(stream).faces for _ in range(batch)] == [faces] * batch
            work.append(dict(counts))
            counts.clear()
    return work


def test_network_calls_and_waits_do_not_grow_with_frames_or_faces(monkeypatch, frame):
    shapes = (1, 1), (8, 1), (8, 3)
    one, more_frames, more_faces = (work_of_each_batch(monkeypatch, frame, *s) for s in shapes)
    assert one == more_frames == more_faces
    waits = one[1].pop("waits")
    assert one[1] == {"READ": 1, "CLIP_EXPRESSION": 1} and 0 < waits <= 7


class BusyDevice:
    """Its first launch lasts until it is released."""

    def __init__(self, batch=4, fails=lambda _: False):
        self.sizes, self.released, self._fails = [], threading.Event(), fails
        self.shared = SharedBatches(self._launch, OpenCvPixels(), batch, lanes=1)

    def _launch(self, task, inputs):
        self.sizes.append(len(inputs["image"]))
        assert self.released.wait(30)
        if self._fails(inputs["image"]):
            raise BackendError("a bad picture")
        return {"frame": inputs["image"] + 1}

    def call_together(self, images):
        with ThreadPoolExecutor(len(images)) as threads:
            calls = [threads.submit(self.shared.run, Task.FRAME, {"image": images[0]})]
            while not self.sizes:
                time.sleep(0.001)
            calls += [threads.submit(self.shared.run, Task.FRAME, {"image": x}) for x in images[1:]]
            while len(self.shared._waiting) < len(images) - 1:
                time.sleep(0.001)
            self.released.set()
        return calls


def test_calls_that_wait_for_the_device_share_a_batch():
    device = BusyDevice()
    images = [np.full((1, 8, 8, 3), n) for n in range(7)] + [np.zeros((1, 16, 8, 3), int)]
    for call, image in zip(device.call_together(images), images, strict=True):
        np.testing.assert_array_equal(call.result()["frame"], image + 1)
    assert sorted(device.sizes) == [1, 1, 2, 4]


def test_a_call_that_always_fails_gets_its_own_error():
    device = BusyDevice(fails=lambda images: (images == 2).any())
    calls = device.call_together([np.full((1, 8, 8, 3), n) for n in range(4)])
    assert [call.exception() is not None for call in calls] == [False, False, True, False]


@pytest.mark.parametrize("pixels", ["torch", "opencv"])
def test_clips_that_share_batches_get_their_own_results(tiny_bundle, seasons, pixels):
    clips = noise(5, 9, 16, 16, 3) // 8 + 40 * np.arange(5, dtype=np.uint8).reshape(5, 1, 1, 1, 1)
    backend = BackendOnFakeDriver(open_bundle(tiny_bundle))
    with (
        Translator(tiny_bundle, backend=backend, pixels=pixels) as shared,
        ThreadPoolExecutor(5) as pool,
    ):
        results = list(
            pool.map(lambda c: list(shared.stream(c, domain="winter", live=True)), clips)
        )
    expected = [list(seasons.stream(clip, domain="winter")) for clip in clips]
    assert worst(results, np.array(expected)) <= 1


def test_a_gpu_backend_without_pytorch_says_where_the_pixel_work_is(
    tiny_bundle, monkeypatch, caplog
):
    backend = BackendOnFakeDriver(open_bundle(tiny_bundle))
    monkeypatch.setitem(sys.modules, "engine.pixels.pytorch.device", None)
    with pytest.raises(BackendError, match="PyTorch cannot do the pixel work"):
        Translator(tiny_bundle, backend=backend, pixels="torch")
    with Translator(tiny_bundle, backend=backend) as translator:
        assert translator.pixels == "opencv" and "compositing on the CPU" in caplog.text
