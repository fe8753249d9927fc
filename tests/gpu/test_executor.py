"""Buffering and ordering, on a fake driver."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine import BackendError
from engine.backends.gpu import backend as base
from engine.backends.gpu import executor
from engine.bundle.tasks import Task
from tests.gpu.fake_driver import BackendOnFakeDriver


@pytest.fixture
def backend(bundles):
    backend = BackendOnFakeDriver(bundles["tiny"])
    yield backend
    backend.close()
    assert (backend.driver.live, backend.driver.freed_outside) == (0, 0)


def check(backend, count, side=16, seed=0, dtype=np.uint8):
    rng = np.random.default_rng([count, side, seed])
    inputs = {
        "image": rng.integers(0, 256, (count, side, side + 4, 3)).astype(dtype)[:, ::-1],
        "domain": rng.random((count, 2), np.float32),
        "style": rng.random((count, 8), np.float32),
    }
    result = backend.run(Task.LAYERS, inputs)["colour"]
    expected = backend.compiler.backend.run(Task.LAYERS, inputs)["colour"]
    np.testing.assert_allclose(result, expected, atol=1e-2)
    return result, expected


def test_results_are_the_callers_whatever_runs_next(backend):
    kept = [check(backend, 3), check(backend, 1, dtype=np.float32), check(backend, 4, side=24)]
    kept += [check(backend, 3, seed=seed) for seed in range(1, 4)]
    for result, expected in kept:
        np.testing.assert_allclose(result, expected, atol=1e-2)


def test_short_batches_share_programs_and_long_ones_are_split(backend):
    for count in (3, 4, 9, 16, 17, 35):
        check(backend, count)
    assert [shape[0] for shape in backend.compiler.shapes] == [4, 16, 24, 32]


def test_large_pictures_go_in_smaller_batches():
    sizes = [(128, 128), (512, 512), (600, 100), (1024, 1024), (1080, 1920), (4096, 4096)]
    assert [base.largest_batch(*size) for size in sizes] == [32, 32, 16, 8, 2, 1]


def test_one_batch_is_enqueued_while_the_other_is_in_flight(backend):
    for seed in range(2):  # so that both lanes have their buffers
        check(backend, 2, seed=seed)
    both_waiting, pending = threading.Barrier(2, timeout=30), []

    def meet():
        if not both_waiting.wait():
            pending.extend(len(stream.work) - stream.done for stream in backend.driver.streams)
        both_waiting.wait()

    backend.driver.before_blocking = meet
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda seed: check(backend, 2, seed=seed), (2, 3)))
    # For each batch: three uploads; a wait, three copies, the graph and a copy; a wait, a download.
    assert pending == [2 * 3, 2 * 6, 2 * 2]


def test_more_threads_than_lanes(backend):
    with ThreadPoolExecutor(5) as threads:
        jobs = [threads.submit(check, backend, 1 + n % 5, 16 + n % 3 * 4, n) for n in range(30)]
    assert all(job.result() for job in jobs)


@pytest.mark.parametrize(("limit", "value"), [("KEPT_PROGRAMS", 2), ("KEPT_PIXELS", 1200)])
def test_the_least_recently_used_program_is_dropped(backend, monkeypatch, limit, value):
    monkeypatch.setattr(executor, limit, value)
    for side in (16, 20, 16, 24, 16, 20):
        check(backend, 1, side)
    assert [shape[1] for shape in backend.compiler.shapes] == [16, 20, 24, 20]


def test_a_failure_leaves_the_lanes_usable(backend, monkeypatch):
    def fail(*_):
        raise BackendError("no engine")

    with monkeypatch.context() as patch:
        patch.setattr(backend.compiler, "compile", fail)
        for _ in range(3):
            with pytest.raises(BackendError, match="no engine"):
                check(backend, 1)
    check(backend, 1, seed=1)


def test_a_closed_backend_refuses_work(backend):
    check(backend, 1)
    assert backend.driver.live
    backend.close()
    for _ in range(3):
        with pytest.raises(BackendError, match="closed"):
            check(backend, 1)


def test_a_forgotten_backend_frees_its_memory(bundles):
    backend = BackendOnFakeDriver(bundles["tiny"])
    check(backend, 1)
    driver = backend.driver
    del backend
    assert (driver.live, driver.freed_outside) == (0, 0)
