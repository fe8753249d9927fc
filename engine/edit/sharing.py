"""Dynamic batching: calls that several threads make while a GPU is busy run as one batch."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import Condition

from engine.bundle.tasks import Task
from engine.errors import BackendError
from engine.pixels.protocol import Pixels, Tensor

Tensors = dict[str, Tensor]


@dataclass(eq=False)
class _Call:
    task: Task
    inputs: Tensors
    outputs: Tensors | None = None
    alone: bool = False

    @property
    def kind(self) -> object:
        return self.task, self.inputs["image"].shape[1:], self.inputs["image"].dtype

    def __len__(self) -> int:
        return len(self.inputs["image"])


class SharedBatches:
    """No call waits for company. It waits only for the device, and then takes others with it."""

    def __init__(
        self, launch: Callable[[Task, Tensors], Tensors], pixels: Pixels, batch: int, lanes: int
    ) -> None:
        self._launch, self._pixels, self._batch = launch, pixels, batch
        self._waiting: list[_Call] = []
        # Each free lane, as a function that waits for the last launch that was made on it.
        self._lanes: deque[Callable[[], object]] = deque([lambda: None] * lanes)
        self._changed = Condition()

    def run(self, task: Task, inputs: Tensors) -> Tensors:
        call = _Call(task, inputs)
        with self._changed:
            self._waiting.append(call)
        try:
            while call.outputs is None:
                self._lead(call)
        finally:
            with self._changed:
                self._waiting = [other for other in self._waiting if other is not call]
        return call.outputs

    def _lead(self, call: _Call) -> None:
        """Launch the call, unless another thread takes it along first."""
        with self._changed:
            self._changed.wait_for(lambda: call.outputs or (self._lanes and call in self._waiting))
            if call.outputs:
                return
            self._waiting.remove(call)
            lane, group = self._lanes.popleft(), [call]
        try:
            lane()
            with self._changed:
                for other in list(self._waiting):
                    fits = sum(map(len, [*group, other])) <= self._batch
                    if other.kind == call.kind and fits and not (call.alone or other.alone):
                        self._waiting.remove(other)
                        group.append(other)
            self._run_together(group)
            lane = self._pixels.mark()
        except BackendError:
            if len(group) == 1:
                raise
            for member in group:  # each tries again, and gets its own answer
                member.alone = True
        finally:
            with self._changed:
                self._waiting += [member for member in group if member.outputs is None]
                self._lanes.append(lane)
                self._changed.notify_all()

    def _run_together(self, group: list[_Call]) -> None:
        task, inputs = group[0].task, group[0].inputs
        if len(group) > 1:
            inputs = {k: self._pixels.concatenate([c.inputs[k] for c in group]) for k in inputs}
        outputs, start = self._launch(task, inputs), 0
        for call in group:
            call.outputs = {name: rows[start : start + len(call)] for name, rows in outputs.items()}
            start += len(call)
