"""The pictures that a GPU backend is validated on, and how its results are scored."""

from contextlib import closing

import cv2
import numpy as np
from PIL import Image

from engine.backends import CPU_BACKENDS, first_backend
from engine.bundle import SAMPLE, Bundle
from engine.bundle.signature import Signature
from engine.bundle.tasks import Layout, Task
from engine.support.arrays import Arrays

LEAST_DECIBELS = 45.0

# The peak in each output's PSNR: the range of its useful values. It is 1 for those not listed.
PEAKS = {
    "frame": 255,
    "colour": 255,
    "tint": 255,
    "flow": 16,
    "guide": 16,
    "style": 4,
    "log_variance": 4,
}


def probes(
    bundle: Bundle, task: Task, height: int, width: int, image_type: str = "uint8"
) -> Arrays:
    """A photograph, noise, and two flat frames, whose zero variance is a norm's worst case."""
    rng, shape = np.random.default_rng(0), (height, width, 3)
    face = cv2.resize(np.asarray(Image.open(SAMPLE))[:400, 60:460], (width, height))
    frames = [face, rng.integers(0, 256, shape), np.zeros(shape), np.full(shape, (230, 120, 60))]
    image = np.stack(frames).astype(image_type)
    layouts = Signature(bundle, task).inputs(Layout(image.shape, image.dtype))
    return {name: rng.random(layout.shape, np.float32) for name, layout in layouts.items()} | {
        "image": image
    }


def reference(bundle: Bundle, task: Task, inputs: Arrays) -> Arrays:
    """The FP32 result on the CPU, which export has already validated against PyTorch."""
    with closing(first_backend(bundle, CPU_BACKENDS, "fp32")[1]) as backend:
        return backend.run(task, inputs)


def decibels(outputs: Arrays, expected: Arrays) -> float:
    """The PSNR of the worst output of the worst picture. A value that is not finite scores 0."""
    errors = [
        np.mean(np.square((values.astype(float) - exact) / PEAKS.get(name, 1)))
        for name in expected
        for values, exact in zip(outputs[name], expected[name], strict=True)
    ]
    return float(-10 * np.log10(max(*errors, 1e-20))) if np.isfinite(errors).all() else 0.0
