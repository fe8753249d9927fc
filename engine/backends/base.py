"""The one interface behind which backends differ: how they run a batch."""

from abc import ABC, abstractmethod
from enum import Enum
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from engine.arrays import Arrays
from engine.bundle import Bundle


class Task(Enum):
    """docs/bundle.md describes each input and output."""

    READ = "image → present, pose, face"
    STYLE = "image → style, log_variance"
    FRAME = "image, domain, style[, present] → frame"
    LAYERS = "image, domain, style[, present] → colour[, mask, flow]"


Part = Literal["whole", "content", "generator"]  # of a task that draws


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


Layouts = dict[str, Layout]


class Backend(ABC):
    precision: str  # the one in use, never "auto"
    lanes = 1  # how many calls to `run`, from as many threads, it takes to keep it busy
    batch = 8  # and how many pictures in each

    @property
    def can_warp(self) -> bool:
        """Whether `Task.FRAME` warps in FP32: a half type cannot tell the positions apart."""
        return self.precision == "fp32"

    @abstractmethod
    def __init__(self, bundle: Bundle, precision: str) -> None:
        """Raises `BackendError` if it cannot run here at `precision`."""

    @abstractmethod
    def run(self, task: Task, inputs: Arrays) -> Arrays:
        """Any thread may call this, and the arrays that it returns are the caller's."""

    def run_shared(self, task: Task, inputs: Arrays, rows: list[int]) -> Arrays:
        """`run`, with images drawn several times: `rows` says which goes with each vector."""
        return self.run(task, inputs | {"image": inputs["image"][rows]})

    @abstractmethod
    def close(self) -> None:
        """Release the compiled graphs."""
