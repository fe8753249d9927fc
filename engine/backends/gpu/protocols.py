"""What the executor needs of CUDA. pycuda and PyTorch each provide it."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from engine.bundle.tasks import Layout, Task
from engine.support.arrays import Array


class Buffer(Protocol):
    """Device memory, which is freed with its last reference."""

    def data_ptr(self) -> int: ...


class Event(Protocol):
    def record(self, stream: Any) -> object: ...

    def synchronize(self) -> object: ...


class Driver(Protocol):
    """Its streams have `synchronize()`. Copies are asynchronous, and go by bytes."""

    def current(self) -> AbstractContextManager[None]:
        """Every other call is made inside this, which also turns failures into `BackendError`."""

    def stream(self) -> Any: ...

    def handle(self, stream: Any) -> int: ...

    def event(self) -> Event: ...

    def wait(self, stream: Any, event: Any) -> None: ...

    def zeros(self, nbytes: int, stream: Any) -> Buffer: ...

    def pinned(self, nbytes: int) -> Array: ...

    def upload(self, target: Any, source: Array, stream: Any) -> None: ...

    def download(self, target: Array, source: Any, stream: Any) -> None: ...

    def copy(self, target: Any, source: Any, nbytes: int, stream: Any) -> None: ...


class Slot(NamedTuple):
    buffer: Any
    layout: Layout


Slots = dict[str, Slot]


class Program(Protocol):
    """One task at one shape, between fixed addresses, as a CUDA graph needs them."""

    def launch(self, stream: Any) -> None: ...

    def close(self) -> None: ...


class Compiler(Protocol):
    def compile(self, task: Task, inputs: Slots, outputs: Slots) -> Program:
        """It may run the task on a stream of its own, and has finished when it returns."""

    def close(self) -> None: ...
