"""The one interface behind which backends differ: how they run a batch."""

from abc import ABC, abstractmethod
from enum import Enum

from engine.arrays import Arrays
from engine.bundle import Bundle


class Task(Enum):
    """docs/bundle.md describes each input and output."""

    READ = "image → present, pose, face"
    STYLE = "image → style, log_variance"
    FRAME = "image, domain, style[, present] → frame"
    LAYERS = "image, domain, style[, present] → colour[, mask, flow]"


class Backend(ABC):
    precision: str  # the one in use, never "auto"
    lanes = 1  # how many calls to `run`, from as many threads, it takes to keep it busy

    @abstractmethod
    def __init__(self, bundle: Bundle, precision: str) -> None:
        """Raises `BackendError` if it cannot run here at `precision`."""

    @abstractmethod
    def run(self, task: Task, inputs: Arrays) -> Arrays:
        """Any thread may call this, and the arrays that it returns are the caller's."""

    @abstractmethod
    def close(self) -> None:
        """Release the compiled graphs."""
