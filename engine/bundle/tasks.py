"""What a backend can be asked to compute from a bundle, and the shapes that go in and out."""

from enum import Enum
from math import prod
from typing import Literal, NamedTuple

import numpy as np


class Task(Enum):
    """docs/bundle.md describes each input and output."""

    READ = "image → present, pose, face"
    RECOGNISE = "image → embedding"
    STYLE = "image → style, log_variance"
    FRAME = "image, domain, style[, present] → frame"
    LAYERS = "image, domain, style[, present] → colour[, mask, flow]"
    BOUNDS = "image, amounts → bounds"
    DYE = "image, amounts, style → tint, cover"
    EXPRESSION = "image, amounts, present → tint, cover, flow, guide"
    CLIP_EXPRESSION = "image, amounts, present → tint, cover, flow"
    DETAIL = "image, guide → tint"


GENERATING_TASKS = Task.FRAME, Task.LAYERS
DMIT_TASKS = Task.STYLE, *GENERATING_TASKS  # they take any size, and have the fused norm
RETOUCH_TASKS = Task.BOUNDS, Task.DYE, Task.EXPRESSION, Task.CLIP_EXPRESSION, Task.DETAIL


Part = Literal["whole", "content", "generator"]  # of a task that generates


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


Layouts = dict[str, Layout]
