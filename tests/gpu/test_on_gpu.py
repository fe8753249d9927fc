"""The GPU backends themselves. Every test here needs a GPU."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import cv2
import numpy as np
import pytest
import torch

from benchmarks.workloads import PAPER, prepare_model
from engine import Translator
from engine.backends import open_backend
from engine.backends.gpu.probes import LEAST_DECIBELS, decibels, probes, reference
from engine.backends.gpu.tensors import run_on_device
from engine.bundle import open_bundle
from engine.bundle.tasks import Task
from tests.gpu.conftest import require_library
from tests.gpu.test_device_pictures import BOX, assert_same_edit
from tests.helpers import noise, psnr


@pytest.fixture(scope="module")
def models(gpu, bundles, tmp_path_factory):
    return bundles | {PAPER: open_bundle(prepare_model(PAPER, tmp_path_factory.mktemp(PAPER))[1])}


@pytest.mark.parametrize(
    ("model", "precision", "least"),
    [(PAPER, "fp16", LEAST_DECIBELS), ("faces", "fp16", LEAST_DECIBELS), ("tiny", "fp32", 60)],
)
def test_every_task_matches_fp32(gpu_backend, models, model, precision, least):
    bundle = models[model]
    with closing(open_backend(bundle, gpu_backend, precision)[1]) as backend:
        for task in bundle.manifest.tasks:
            inputs = probes(bundle, task, *bundle.manifest.usual_size(task)[::-1])
            expected = reference(bundle, task, inputs)
            assert decibels(backend.run(task, inputs), expected) >= least, task
            alone = backend.run(task, {name: batch[:1] for name, batch in inputs.items()})
            assert decibels(alone, {k: v[:1] for k, v in expected.items()}) >= least, task


@pytest.mark.parametrize("model", ["tiny", "faces"])
def test_flat_and_noisy_1080p_frames(gpu_backend, models, model):
    inputs = probes(models[model], Task.FRAME, 1080, 1920)
    with closing(open_backend(models[model], gpu_backend, "fp16")[1]) as backend:
        outputs = backend.run(Task.FRAME, inputs)
    assert decibels(outputs, reference(models[model], Task.FRAME, inputs)) >= LEAST_DECIBELS


def test_1080p_frames_go_in_and_out_with_a_face_edited(gpu_backend, portrait):
    frames = np.full((5, 1080, 1920, 3), 90, np.uint8)
    for index, frame in enumerate(frames):
        frame[: len(portrait), 100 * index :][:, : portrait.shape[1]] = portrait
    options = {"domain": "smile", "faces": [[np.add(BOX, (100 * i, 0, 0, 0))] for i in range(5)]}
    with Translator(backend="onnxruntime") as host, Translator(backend=gpu_backend) as ours:
        expected = host.translate(frames, **options)
        on_device = torch.tensor(frames, device="cuda")
        streamed = torch.stack(list(ours.stream(on_device, temporal=False, **options)))
        results = [ours.translate(frames, **options), ours.translate(on_device, **options)]
    assert streamed.is_cuda and results[1].is_cuda
    edited = (expected != frames).any(axis=3)
    for result in (results[0], results[1].cpu().numpy(), streamed.cpu().numpy()):
        assert_same_edit(result[edited], expected[edited], frames[edited])


def test_threads_and_streams_get_their_own_results(gpu_backend, models, portrait):
    frames = [cv2.resize(portrait[3 * n :], (64, 48)) for n in range(70)]
    with Translator(models["tiny"].folder, backend="onnxruntime") as host:
        expected = host.translate(frames, domain="winter")
    with Translator(models["tiny"].folder, backend=gpu_backend, batch=8) as ours:

        def stream(start):
            return list(ours.stream(frames[start:], domain="winter", temporal=False))

        with ThreadPoolExecutor(3) as threads:
            for start, results in enumerate(threads.map(stream, range(3))):
                pairs = zip(results, expected[start:], strict=True)
                assert min(psnr(*pair) for pair in pairs) >= LEAST_DECIBELS


def test_device_work_is_ordered_against_the_callers_stream(gpu_backend, models):
    """The picture arrives late on a side stream, and the result is read there with no wait."""
    inputs = probes(models["tiny"], Task.FRAME, 256, 256)
    given = {name: torch.tensor(batch, device="cuda") for name, batch in inputs.items()}
    late = given | {"image": torch.zeros_like(given["image"])}
    with closing(open_backend(models["tiny"], gpu_backend, "fp16")[1]) as backend:
        expected = run_on_device(backend, Task.FRAME, given)["frame"].cpu().numpy()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(500_000_000)
            late["image"].copy_(given["image"])
            result = run_on_device(backend, Task.FRAME, late)["frame"].clone()
            late["image"].zero_()
        torch.cuda.synchronize()
    assert psnr(result.cpu().numpy(), expected) > 60


def test_cupy_arrays_go_in_and_out(gpu_backend, models):
    cupy, image = pytest.importorskip("cupy"), noise(2, 48, 64, 3)
    with Translator(models["tiny"].folder, backend=gpu_backend) as ours:
        with cupy.cuda.Stream(non_blocking=True):
            result = cupy.from_dlpack(ours.translate(cupy.asarray(image), domain="winter")).get()
        assert psnr(result, ours.translate(image, domain="winter")) > 60


def test_memory_is_released_on_close(gpu_backend):
    def free_bytes():
        torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0]

    def free_while_open_and_after():
        with closing(open_backend(bundle, gpu_backend, "fp16")[1]) as backend:
            backend.run(Task.FRAME, inputs)
            during = free_bytes()
        return during, free_bytes()

    bundle = open_bundle("faces")
    inputs = probes(bundle, Task.FRAME, 1080, 1920)
    _, before = free_while_open_and_after()  # the libraries keep the code that they load
    during, after = free_while_open_and_after()
    assert before - after < 0.25 * (before - during)


def test_the_executor_runs_on_pycuda(gpu, models):
    """With a recorded copy for a program, so that it needs no TensorRT."""
    pytest.importorskip("pycuda.driver")
    from tests.gpu.echo import check_echo

    check_echo(models["tiny"])


def test_the_plugin_builds_and_is_validated(gpu, models, tmp_path):
    require_library("tensorrt")
    from engine.backends.tensorrt.library import RTX
    from export.tensorrt import main

    if RTX:
        pytest.skip("TensorRT-RTX takes no plugins")
    assert main([str(models["tiny"].folder), "--fusion", "plugin", "-o", str(tmp_path)]) == 0
    assert b"cbin_apply_" in (tmp_path / "frame-256x256-uint8-fp16.engine").read_bytes()
