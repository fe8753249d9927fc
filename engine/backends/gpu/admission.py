"""What a GPU backend has to show before it is used: that it runs, and that it is right."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.metadata import distributions
from statistics import median

import numpy as np

from engine.backends.gpu.backend import GpuBackend, largest_batch
from engine.backends.gpu.eight_bits import FORMATS, input_steps
from engine.backends.gpu.probes import LEAST_DECIBELS, decibels, probes, reference
from engine.backends.libcuda import find_gpu
from engine.bundle import Bundle
from engine.bundle.tasks import Task
from engine.errors import BackendError
from engine.support.arrays import Arrays
from engine.support.cache import CacheEntry, DiskCache

log = logging.getLogger(__name__)

VERDICTS = DiskCache(
    "gpu",
    "the results of validation",
    max_bytes=1 << 20,
    sources=(
        "dmit_core",
        "engine/backends",
        "engine/backends/cuda",
        "engine/backends/gpu",
        "engine/backends/onnxruntime",
        "engine/bundle",
    ),
)
LIBRARIES = "torch", "triton", "onnxruntime-gpu"
LEAST_GAIN = 1.05  # less could be the timing's own noise
LEAST_CHANNELS = 192  # in a narrower bottleneck, the convolutions are too little of the time


def admit(backend: GpuBackend, bundle: Bundle, *, validates: bool = True) -> None:
    """Raises `BackendError`, and closes the backend, unless it works here."""
    try:
        _run_once(backend, bundle)
        if validates:
            _validate_once(backend, bundle)
    except BaseException:
        with suppress(BackendError):  # a GPU that has failed may not close either
            backend.close()
        raise


def _run_once(backend: GpuBackend, bundle: Bundle) -> None:
    """One picture through the graph that a job needs first. Libraries open, and then fail here."""
    task = bundle.manifest.tasks[0]
    inputs = {name: batch[:1] for name, batch in _probes(bundle, task).items()}
    if not all(np.isfinite(values).all() for values in backend.run(task, inputs).values()):
        raise BackendError("its first inference gave values that are not finite")


def _validate_once(backend: GpuBackend, bundle: Bundle) -> None:
    """The generator against FP32 on the CPU. A pass is remembered, and a failure is tried again."""
    entry = _entry(bundle, type(backend).__name__, backend.precision)
    if not bundle.identity or entry.read() is None:
        inputs = _probes(bundle, Task.LAYERS)
        score = decibels(backend.run(Task.LAYERS, inputs), reference(bundle, Task.LAYERS, inputs))
        if score < LEAST_DECIBELS:
            raise BackendError(
                f"at {backend.precision} it is {score:.1f} dB from FP32, under {LEAST_DECIBELS:g}"
            )
        entry.write(b"passed")


def fastest_precision(open_at: Callable[[str], GpuBackend], bundle: Bundle) -> str:
    """Of those that open here, which validates them. It is remembered."""
    is_wide = bundle.manifest.network["widths"][-1] >= LEAST_CHANNELS
    if not (is_wide and (candidates := eight_bit_precisions(bundle))):
        return "fp16"

    def race() -> tuple[str, bytes]:
        log.info("timing fp16 and %s on this GPU; this is done once", " and ".join(candidates))
        with closing(open_at("fp16")) as backend:
            seconds = {"fp16": _seconds_a_batch(backend, bundle) / LEAST_GAIN}
        for precision in candidates:
            try:
                with closing(open_at(precision)) as backend:
                    seconds[precision] = _seconds_a_batch(backend, bundle)
            except BackendError as error:
                log.warning("%s was passed over: %s", precision, error)
        winner = min(seconds, key=seconds.__getitem__)
        return winner, winner.encode()

    return _entry(bundle, "the fastest precision").get(bytes.decode, race)


def eight_bit_precisions(bundle: Bundle) -> list[str]:
    """Those that this GPU has, and this bundle is calibrated for."""
    capability = find_gpu().capability
    supported = (name for name, form in FORMATS.items() if capability >= form.least_capability)
    return [name for name in supported if input_steps(bundle.ranges, name)]


def _probes(bundle: Bundle, task: Task) -> Arrays:
    return probes(bundle, task, *bundle.manifest.usual_size(task)[::-1])


def _seconds_a_batch(backend: GpuBackend, bundle: Bundle) -> float:
    count, times = largest_batch(bundle.manifest.size, bundle.manifest.size), []
    inputs = {k: v[:1].repeat(count, 0) for k, v in _probes(bundle, Task.FRAME).items()}
    for _ in range(9):
        start = time.perf_counter()
        backend.run(Task.FRAME, inputs)
        times.append(time.perf_counter() - start)
    return median(times[2:])


def _entry(bundle: Bundle, *subject: str) -> CacheEntry:
    versions = [found.version for name in LIBRARIES for found in distributions(name=name)]
    return VERDICTS.entry("verdict", (subject, bundle.identity, find_gpu(), versions))
