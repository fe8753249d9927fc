"""The one interface behind which backends differ: how they run a batch."""

from abc import ABC, abstractmethod

from engine.bundle import Bundle
from engine.bundle.tasks import Task
from engine.support.arrays import Arrays


class Backend(ABC):
    precision: str  # the one in use, never "auto"
    device: str | None = None  # PyTorch's name for the GPU that it runs on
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
        """`run`, with repeated images: `rows` says which image goes with each vector."""
        return self.run(task, inputs | {"image": inputs["image"][rows]})

    @abstractmethod
    def close(self) -> None:
        """Release the compiled graphs."""
