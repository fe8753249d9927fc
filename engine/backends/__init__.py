"""Chooses a backend. Each imports its library only when it is chosen."""

import logging
from importlib import import_module

from engine.backends.base import Backend
from engine.bundle import Bundle
from engine.errors import BackendError, UsageError, one_line

log = logging.getLogger(__name__)

BACKENDS = {"openvino": "OpenVinoBackend", "onnxruntime": "OnnxRuntimeBackend"}  # fastest first
PRECISIONS = ("fp32", "fp16", "bf16")


def open_backend(bundle: Bundle, name: str, precision: str) -> tuple[str, Backend]:
    """The backend called `name`, or for "auto" the fastest that works; and its name."""
    for kind, value, allowed in (("backend", name, BACKENDS), ("precision", precision, PRECISIONS)):
        if value != "auto" and value not in allowed:
            raise UsageError(f"unknown {kind} {value!r}: use auto, {', '.join(allowed)}")
    failures = []
    for candidate in BACKENDS if name == "auto" else [name]:
        try:
            module = import_module(f"{__name__}.{candidate}")
            backend: Backend = getattr(module, BACKENDS[candidate])(bundle, precision)
        except (ImportError, BackendError) as error:
            failures.append(f"{candidate} cannot run: {one_line(error)}")
            continue
        for failure in failures:
            log.warning(failure)
        return candidate, backend
    raise BackendError("; ".join(failures))
