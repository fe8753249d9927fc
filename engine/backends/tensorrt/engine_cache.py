"""Keeps validated engines, each beside a record of what it was built from and what its validation found."""

import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import dmit_core
from dmit_core.schema import build
from engine.backends.libcuda import Gpu
from engine.backends.tensorrt.spec import EngineSpec
from engine.backends.tensorrt.validation import Report
from engine.bundle import Bundle
from engine.support.atomic import atomic_output
from engine.support.cache import cache_path

log = logging.getLogger(__name__)

Validated = tuple[bytes, Report]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _builder_identity() -> str:
    """A change to the kernels, the rewrites or their compiler makes every engine stale."""
    here = Path(__file__).parent
    sources = [*here.glob("*.py"), *here.with_name("gpu").glob("*.py")]
    sources.append(Path(dmit_core.__file__).with_name("kernels.py"))
    try:
        triton = version("triton")
    except PackageNotFoundError:
        triton = ""
    return _digest(b"".join(path.read_bytes() for path in sorted(sources)) + triton.encode())


class EngineCache:
    def __init__(self, bundle: Bundle, library: str, gpu: Gpu) -> None:
        machine = {"library": library, "gpu": gpu.name, "capability": gpu.capability}
        self._identity = machine | {"bundle": bundle.identity, "builder": _builder_identity()}
        self._folder = cache_path("tensorrt")
        self.timings = self._folder / f"{_digest(json.dumps(machine).encode())[:16]}.timings"

    def get(self, spec: EngineSpec, validate: Callable[[], Validated]) -> Validated:
        """Of two processes that want one engine, one builds it and the other waits."""
        path = self.path(spec)
        if found := self._read(path):
            return found
        self._folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("waiting for another process to build %s", spec.name)
            lock.acquire()
        try:
            return self._read(path) or self._write(spec, *validate())
        finally:
            lock.release()

    def discard(self, spec: EngineSpec) -> None:
        self.path(spec).unlink(missing_ok=True)

    def path(self, spec: EngineSpec) -> Path:
        key = _digest(json.dumps(self._key(spec)).encode())
        return self._folder / f"{spec.name}-{key[:16]}.engine"

    def _key(self, spec: EngineSpec) -> dict[str, Any]:
        return self._identity | asdict(spec)

    def _read(self, path: Path) -> Validated | None:
        try:
            plan, record = path.read_bytes(), json.loads(path.with_suffix(".json").read_bytes())
            if record["sha256"] == _digest(plan) and record["file"] == path.name:
                return plan, build(Report, record["report"])
        except (OSError, ValueError, KeyError, TypeError):
            pass  # missing or damaged: either way it is built again
        return None

    def _write(self, spec: EngineSpec, plan: bytes, report: Report) -> Validated:
        path = self.path(spec)
        about = {"file": path.name, "sha256": _digest(plan), "report": asdict(report)}
        record = json.dumps(self._key(spec) | about, indent=1).encode()
        for target, content in ((path, plan), (path.with_suffix(".json"), record)):
            with atomic_output(target) as partial:
                partial.write_bytes(content)
        return plan, report
