"""Builds a bundle's engines ahead of their first use. `export.tensorrt` calls only this module.

TensorRT is imported when a build starts, so that bad arguments are reported without it.
"""

import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from engine.backends.gpu.admission import LEAST_GAIN, eight_bit_precisions
from engine.backends.libcuda import find_gpu
from engine.backends.tensorrt.driver import open_driver
from engine.backends.tensorrt.prebuilt import prebuilt_precision, record_prebuilt
from engine.backends.tensorrt.spec import FUSIONS, EngineSpec
from engine.bundle import Bundle
from engine.bundle.tasks import DMIT_TASKS, GENERATING_TASKS, Layout, Task
from engine.errors import BackendError, UsageError
from engine.support.atomic import atomic_output

__all__ = [
    "FUSIONS",
    "build_unvalidated",
    "build_validated",
    "engine_file",
    "engine_specs",
    "in_int8",
]

log = logging.getLogger(__name__)

MAX_SIDE = 4096


def engine_specs(
    bundle: Bundle, size: tuple[int, int] | None, image_type: str, precision: str, fusion: str
) -> list[EngineSpec]:
    """One for each task. `size` is the width and height, or None for the model's own."""
    manifest, specs = bundle.manifest, []
    width, height = size or (manifest.size, manifest.size)
    if min(width, height) < 1 or max(width, height) > MAX_SIDE:
        raise UsageError(f"the sides must be from 1 to {MAX_SIDE}, not {width} and {height}")
    for task in manifest.tasks:
        is_fixed = task not in DMIT_TASKS  # always at one size, and with no norm to fuse
        sides = manifest.usual_size(task)[::-1] if is_fixed else (height, width)
        image = Layout((1, *sides, 3), np.dtype(image_type))
        specs.append(
            EngineSpec.covering(task, image, manifest, precision, "auto" if is_fixed else fusion)
        )
    return specs


def engine_file(folder: Path, spec: EngineSpec) -> Path:
    return folder / f"{spec.name}.engine"


def build_validated(
    bundle: Bundle, specs: list[EngineSpec], folder: Path | None, *, tries_int8: bool
) -> None:
    """Fills the cache for this GPU. `folder` also gets each engine, and a JSON record of it."""
    gpu = find_gpu()
    from engine.backends.tensorrt.compiler import open_cache, validated
    from engine.backends.tensorrt.library import check_support

    check_support(gpu)
    open_driver()  # without one, fail before the first build
    cache = open_cache(bundle)

    def build(spec: EngineSpec) -> float:
        plan, report = validated(bundle, spec, cache)
        path = engine_file(folder, spec) if folder else cache.entry(spec).path
        if folder:
            checksum = hashlib.sha256(plan).hexdigest()
            about = {"file": path.name, "sha256": checksum, "report": asdict(report)}
            _write(path, plan)
            _write(
                path.with_suffix(".json"), json.dumps(cache.key(spec) | about, indent=1).encode()
            )
        log.info("%s, for the %s; %s", path, gpu.name, report)
        return report.frames_a_second

    rates = {spec: build(spec) for spec in specs}
    has_int8 = "int8" in eight_bit_precisions(bundle)
    is_faster = tries_int8 and has_int8 and _int8_is_faster(rates, build)
    if tries_int8 or not prebuilt_precision(bundle, gpu):
        record_prebuilt(bundle, gpu, "int8" if is_faster else "fp16")


def in_int8(specs: list[EngineSpec]) -> list[EngineSpec]:
    """The twins of those that have the bottleneck."""
    return [replace(s, precision="int8") for s in specs if Task[s.task] in GENERATING_TASKS]


def _int8_is_faster(rates: dict[EngineSpec, float], build: Callable[[EngineSpec], float]) -> bool:
    try:
        gain = min(build(s) / rates[replace(s, precision="fp16")] for s in in_int8(list(rates)))
    except BackendError as error:
        log.warning("int8 was passed over: %s", error)
        return False
    verdict = "use" if gain >= LEAST_GAIN else "not use"
    log.info("int8 is %.2f times as fast as fp16; auto will %s it", gain, verdict)
    return gain >= LEAST_GAIN


def build_unvalidated(
    bundle: Bundle, specs: list[EngineSpec], folder: Path, capabilities: list[int]
) -> None:
    """Builds with TensorRT-RTX for other GPUs, where the engines cannot be run or cached."""
    from engine.backends.tensorrt.builder import build
    from engine.backends.tensorrt.library import NAME, RTX

    if not RTX:
        raise UsageError(f"{NAME} builds only for the GPU at hand: leave out --capability")
    # Those with an option come first, so that one that is refused leaves nothing behind.
    for spec in sorted(specs, key=lambda s: (s.precision == "fp16", s.fusion == "auto")):
        plan, warnings = build(bundle, spec, capabilities=capabilities)
        for warning in warnings:
            log.warning("%s", warning)
        _write(path := engine_file(folder, spec), plan)
        log.info("wrote %s with %s; it has not been run", path, NAME)


def _write(path: Path, content: bytes) -> None:
    with atomic_output(path) as partial:
        partial.write_bytes(content)
