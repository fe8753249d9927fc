"""The way in for pictures that are already on the GPU. It is light until there is one."""

from typing import TYPE_CHECKING

from engine.backends.base import Backend
from engine.bundle import Manifest
from engine.edit.request import Request
from engine.errors import BackendError, UsageError

if TYPE_CHECKING:
    from engine.pytorch.editor import DeviceEditor

DLPACK_CUDA = 2


def on_gpu(array: object) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == DLPACK_CUDA


def device_editor(
    backend: Backend, manifest: Manifest, request: Request, temporal: bool = False
) -> "DeviceEditor":
    from engine.backends.gpu.backend import GpuBackend

    if not isinstance(backend, GpuBackend):
        raise UsageError("the picture is on a GPU and the backend is not: copy it to the host")
    try:
        from engine.pytorch.editor import DeviceEditor
    except ModuleNotFoundError as error:
        raise BackendError(
            f"pictures on the GPU need {error.name}: pip install '.[cuda]'"
        ) from error
    return DeviceEditor(backend, manifest, request, temporal)
