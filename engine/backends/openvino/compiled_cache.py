"""Keeps OpenVINO's compiled graphs on disk, so that a later run neither reads nor compiles ONNX."""

import hashlib
import logging
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from engine.backends.libraries import import_openvino
from engine.support.atomic import atomic_output
from engine.support.cache import cache_path

log = logging.getLogger(__name__)

MAX_BYTES = 512 << 20  # beyond it, those that were used longest ago go
CHECK_BYTES = 4


@cache
def _compiler_identity() -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), here.parents[1] / "bundle" / "graphs.py"]
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{code} {import_openvino().get_version()} {__cpu_features__}"


def _check(blob: bytes) -> bytes:
    return zlib.crc32(blob).to_bytes(CHECK_BYTES)


def cached(core: Any, key: object, config: dict[str, object], build: Callable[[], Any]) -> Any:
    """The compiled model whose `repr(key)` says all that `build` depends on."""
    processor = core.get_property("CPU", "FULL_DEVICE_NAME")
    identity = repr((key, config, processor, _compiler_identity()))
    path = cache_path("openvino", f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.blob")
    with suppress(OSError, RuntimeError):  # missing or damaged: either way it is built again
        stored = path.read_bytes()
        if stored[:CHECK_BYTES] == _check(blob := stored[CHECK_BYTES:]):
            compiled = core.import_model(blob, "CPU", config)
            os.utime(path)
            return compiled
    compiled = build()
    blob = compiled.export_model().getvalue()
    try:
        with atomic_output(path) as partial:
            partial.write_bytes(_check(blob) + blob)
    except OSError as error:
        _warn_once(f"compiled graphs cannot be kept in {path.parent}: {error.strerror}")
    _trim(path.parent)
    return compiled


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _trim(folder: Path) -> None:
    with suppress(OSError):  # another process is trimming too
        files = [(file.stat(), file) for file in folder.glob("*.blob")]
        room = MAX_BYTES
        for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime):
            if (room := room - status.st_size) < 0:
                file.unlink()
