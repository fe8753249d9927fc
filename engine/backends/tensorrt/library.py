"""TensorRT where it is installed, or else TensorRT-RTX, whose calls are the same."""

import logging
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

from engine.backends.libcuda import Gpu, require_driver
from engine.errors import BackendError

log = logging.getLogger(__name__)

RTX = find_spec("tensorrt") is None and find_spec("tensorrt_rtx") is not None
trt: Any = import_module("tensorrt_rtx" if RTX else "tensorrt")
NAME = f"{'TensorRT-RTX' if RTX else 'TensorRT'} {trt.__version__}"
RELEASE = tuple(map(int, trt.__version__.split(".")[:2]))
PACKAGE = "tensorrt-rtx" if RTX else "tensorrt"

if not RTX and RELEASE < (10, 9):
    raise BackendError(f"{NAME} is too old: 10.9 or later is needed")


def check_support(gpu: Gpu) -> None:
    """Before any call to the library, while `auto` can still choose another backend."""
    if gpu.capability < 75 or (RTX and not hasattr(trt.ComputeCapability, f"SM{gpu.capability}")):
        raise BackendError(f"{NAME} does not support the {gpu.name}")
    # NVIDIA's wheels say which CUDA they are for in their names alone.
    if builds := [n for n in (12, 13) if any(distributions(name=f"{PACKAGE}-cu{n}-bindings"))]:
        require_driver(max(builds), NAME, f"install '.[{PACKAGE}-cu12]' in its place")


class Logger(trt.ILogger):  # type: ignore[misc]
    """TensorRT says why it failed only here, and returns None or False."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        log.debug("%s", message)
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            self.errors.append(message)
        elif severity == trt.ILogger.Severity.WARNING:
            self.warnings.append(message)


@cache
def logger() -> Logger:
    """TensorRT holds on to the first one that it is given, for the life of the process."""
    return Logger()


def checked(result: Any, action: str) -> Any:
    errors, logger().errors = logger().errors, []
    if result is None or result is False:
        cause = " ".join(errors[0].split()) if errors else "it gave no reason"
        raise BackendError(f"{NAME} could not {action}: {cause}")
    return result
