"""Chooses a backend. Each imports its library only when it is chosen."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from engine.backends.libcuda import NoGpuError, find_gpu
from engine.errors import BackendError, UsageError, one_line

if TYPE_CHECKING:
    from engine.backends.base import Backend
    from engine.bundle import Bundle

log = logging.getLogger(__name__)

# Each kind's fastest is first.
GPU_BACKENDS = {
    "tensorrt": "tensorrt.backend:TensorRtBackend",
    "cuda": "cuda.backend:CudaBackend",
    "onnxruntime-cuda": "onnxruntime.gpu:OnnxRuntimeCudaBackend",
}
CPU_BACKENDS = {
    "openvino": "openvino.backend:OpenVinoBackend",
    "onnxruntime": "onnxruntime.cpu:OnnxRuntimeBackend",
}
BACKENDS = GPU_BACKENDS | CPU_BACKENDS
EXTRAS = {
    "tensorrt": "tensorrt",
    "cuda": "cuda",
    "onnxruntime-cuda": "gpu",
    "onnxruntime": "onnxruntime",
}
PRECISIONS = ("fp32", "fp16", "bf16", "int8", "fp8")


def open_backend(bundle: Bundle, name: str, precision: str) -> tuple[str, Backend]:
    """The backend called `name`, or for "auto" the fastest that works; and its name."""
    for kind, value, allowed in (("backend", name, BACKENDS), ("precision", precision, PRECISIONS)):
        if value != "auto" and value not in allowed:
            raise UsageError(f"unknown {kind} {value!r}: use auto, {', '.join(allowed)}")
    return first_backend(bundle, _candidates(bundle) if name == "auto" else [name], precision)


def first_backend(bundle: Bundle, names: Iterable[str], precision: str) -> tuple[str, Backend]:
    failures = []
    for candidate in names:
        try:
            if candidate in GPU_BACKENDS:
                find_gpu()  # before its libraries, which are slow to load and vague about this
            backend: Backend = resolve_name(f"{__name__}.{BACKENDS[candidate]}")(bundle, precision)
        except (ImportError, BackendError) as error:
            missing = isinstance(error, ModuleNotFoundError) and candidate in EXTRAS
            advice = f" (pip install '.[{EXTRAS[candidate]}]')" if missing else ""
            failures.append(f"{candidate} cannot run: {one_line(error)}{advice}")
            continue
        for failure in failures:
            log.warning(failure)
        return candidate, backend
    raise BackendError("; ".join(failures))


def _candidates(bundle: Bundle) -> Iterator[str]:
    try:
        gpu = find_gpu()
    except BackendError as error:
        if not isinstance(error, NoGpuError):
            log.warning("the GPU cannot be used: %s", error)
        yield from CPU_BACKENDS
        return
    from engine.backends.tensorrt.prebuilt import prebuilt_precision

    has_tensorrt = any(map(find_spec, ("tensorrt", "tensorrt_rtx")))
    if has_tensorrt and not prebuilt_precision(bundle, gpu):
        log.info("trying cuda first, since python -m export.tensorrt has not built this model")
        yield from dict.fromkeys(["cuda", *BACKENDS])
    else:
        yield from BACKENDS
