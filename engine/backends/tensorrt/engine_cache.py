"""Keeps validated engines on disk, each with the report of its validation."""

import json
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from dmit_core import schema
from engine.backends.libcuda import Gpu
from engine.backends.tensorrt.prebuilt import ENGINES
from engine.backends.tensorrt.spec import EngineSpec
from engine.backends.tensorrt.validation import Report
from engine.bundle import Bundle
from engine.support.cache import CacheEntry, DiskCache

# TensorRT's timings of its own kernels stay true whatever our code does, so they have no sources.
TIMINGS = DiskCache(ENGINES.folder, ENGINES.contents, ENGINES.max_bytes)

Validated = tuple[bytes, Report]


class EngineCache:
    def __init__(self, bundle: Bundle, library: str, gpu: Gpu) -> None:
        machine = {"library": library, "gpu": gpu.name, "capability": gpu.capability}
        self._identity = machine | {"bundle": bundle.identity, "triton": _triton_version()}
        self.timings = TIMINGS.entry("timings", machine)

    def get(self, spec: EngineSpec, build: Callable[[], Validated]) -> Validated:
        def build_and_pack() -> tuple[Validated, bytes]:
            plan, report = build()
            return (plan, report), json.dumps(asdict(report)).encode() + b"\n" + plan

        return self.entry(spec).get(_unpack, build_and_pack)

    def entry(self, spec: EngineSpec) -> CacheEntry:
        return ENGINES.entry(spec.name, self.key(spec))

    def holds(self, spec: EngineSpec) -> bool:
        return self.entry(spec).path.exists()

    def kernels(self, spec: EngineSpec) -> CacheEntry:
        """For TensorRT-RTX's runtime cache."""
        return ENGINES.entry(f"kernels-{spec.name}", self.key(spec))

    def key(self, spec: EngineSpec) -> dict[str, Any]:
        return self._identity | asdict(spec)


def _unpack(content: bytes) -> Validated:
    report, _, plan = content.partition(b"\n")
    return plan, schema.build(Report, json.loads(report))


def _triton_version() -> str | None:
    """Triton compiles the plugin's kernels."""
    try:
        return version("triton")
    except PackageNotFoundError:
        return None
