"""Chooses the device for pixel work, and opens whatever a caller gives as a `Picture` for it."""

import logging
import sys
from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from engine.backends.base import Backend
from engine.errors import BackendError, InputError, UsageError, one_line
from engine.pixels import PIXELS
from engine.pixels.opencv.device import OpenCvPixels
from engine.pixels.picture import Copy, Picture, Surface, rgb_picture, surface_picture
from engine.pixels.protocol import Pixels

log = logging.getLogger(__name__)

DLPACK_CUDA = 2


def open_pixels(backend: Backend, name: str) -> Pixels:
    """For "auto", the pixel work is done where the networks run."""
    if name not in PIXELS:
        raise UsageError(f"unknown pixels {name!r}: use {', '.join(PIXELS)}")
    if name == "opencv" or (name == "auto" and not backend.device):
        return OpenCvPixels()
    try:
        from engine.pixels.pytorch.device import TorchPixels

        return TorchPixels(backend.device or "cpu")
    except (ImportError, BackendError) as error:
        cause = f"PyTorch cannot do the pixel work: {one_line(error)} (pip install '.[cuda]')"
        if name == "torch":
            raise BackendError(cause) from error
        log.warning("%s; cropping and compositing on the CPU", cause)
        return OpenCvPixels()


def open_picture(image: Any, pixels: Pixels, pixel_aspect: float = 1.0) -> Picture:
    if is_video_frame(image):
        from engine.media.video.frames import frame_picture

        return frame_picture(image, pixel_aspect)
    data = image.data if isinstance(image, Surface) else image
    array, copy, present = _take(data, pixels)
    if isinstance(image, Surface):
        return surface_picture(image, array, copy, present)
    return rgb_picture(array, copy, present)


def as_array(image: Any) -> Any:
    """A tensor if it is one or is on a GPU, and otherwise a NumPy array."""
    if _is_tensor(image):
        return image
    if not _on_gpu(image):
        is_foreign = hasattr(image, "__dlpack__") and not hasattr(image, "__array__")
        return np.from_dlpack(image) if is_foreign else np.asarray(image)
    try:
        import torch
        from torch.utils.dlpack import from_dlpack
    except ModuleNotFoundError as error:
        raise BackendError("pictures on the GPU need PyTorch: pip install '.[cuda]'") from error
    tensor = from_dlpack(image).clone()
    # DLPack made our stream wait for its owner's, but its owner's would not wait for our copy.
    torch.cuda.current_stream(tensor.device).synchronize()
    return tensor


def stacked(pictures: Iterable[Any], like: Any, counts: tuple[int, ...]) -> Any:
    """One array of the type of `like`, with leading axes of the lengths `counts`."""
    shape = prod(counts), *like.shape[-3:]
    result = np.empty(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_empty(shape)
    for index, picture in enumerate(pictures):
        result[index] = picture
    return result.reshape(*counts, *shape[1:])


def is_video_frame(image: object) -> bool:
    return "av" in sys.modules and isinstance(image, sys.modules["av"].VideoFrame)


def _take(data: Any, pixels: Any) -> tuple[Any, Copy, Copy]:
    """The array, how to copy it, and how to give that copy the type that the caller used."""
    array = as_array(data)
    if isinstance(array, np.ndarray):
        return array, np.ndarray.copy, _as_it_is
    if pixels.name == "torch" and array.device == pixels.device:
        return array, pixels.copy, _as_it_is
    if array.device.type == "cpu":
        return array, lambda tensor: tensor.numpy().copy(), sys.modules["torch"].from_numpy
    if pixels.name == "torch" and pixels.device.type == "cuda":
        raise InputError(f"a picture is on {array.device}, and the engine on {pixels.device}")
    raise UsageError(
        "the picture is on a GPU, and the backend or the pixel work is not: copy it to the host"
    )


def _as_it_is(array: Any) -> Any:
    return array


def _is_tensor(image: object) -> bool:
    return isinstance(image, getattr(sys.modules.get("torch"), "Tensor", ()))


def _on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == DLPACK_CUDA
