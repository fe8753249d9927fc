"""Chooses what moves TensorRT's memory: PyTorch, or pycuda where that cannot."""

from pkgutil import resolve_name

from engine.backends.gpu.protocols import Driver
from engine.errors import BackendError, one_line

DRIVERS = (
    "engine.backends.cuda.driver:TorchDriver",
    "engine.backends.tensorrt.pycuda_driver:PycudaDriver",
)


def open_driver() -> Driver:
    failures = []
    for name in DRIVERS:
        try:
            return resolve_name(name)()
        except (ImportError, BackendError) as error:
            failures.append(one_line(error))
    raise BackendError(
        f"it needs a PyTorch that can use the GPU, or pycuda ({'; '.join(failures)})"
    )
