"""Runs a backend on the arrays of whichever device does the pixel work."""

from collections.abc import Callable
from functools import partial

import numpy as np

from engine.backends.base import Backend
from engine.bundle.tasks import Task
from engine.edit.sharing import SharedBatches, Tensors
from engine.errors import BackendError
from engine.faces.finder import Face
from engine.faces.tone import normalise
from engine.pixels.protocol import Pixels, Tensor
from engine.support.arrays import Array, Arrays
from engine.support.stopwatch import Stopwatch


class Networks:
    def __init__(self, backend: Backend, pixels: Pixels, stopwatch: Stopwatch) -> None:
        self.backend, self._pixels, self._stopwatch = backend, pixels, stopwatch
        self._launch: Callable[[Task, Tensors], Tensors] = self._run_from_host
        if backend.device and pixels.name == "torch":
            from engine.backends.gpu.tensors import run_on_device

            self._launch = partial(run_on_device, backend)  # type: ignore[arg-type]
        if backend.device:
            self._launch = SharedBatches(self._launch, pixels, backend.batch, backend.lanes).run

    def run(self, task: Task, inputs: Tensors, *, repeats: bool = False) -> Tensors:
        """With `repeats`, a CPU encodes an image once for all of the rows in a run of it."""
        with self._stopwatch.stage("networks"):
            if repeats and not self.backend.device:
                return self._run_from_host(task, inputs, repeats)
            return self._launch(task, inputs)

    def read(self, crops: Tensor) -> Arrays:
        """The reader's outputs, on the host. It waits for the device once."""
        outputs = self.run(Task.READ, {"image": normalise(self._pixels, crops)[0]})
        with self._stopwatch.stage("networks"):
            columns = self._pixels.concatenate([values.T for values in outputs.values()])
            table = self._checked(self._pixels.download(columns)()).T
        ends = np.cumsum([values.shape[1] for values in outputs.values()])
        return dict(zip(outputs, np.hsplit(table, ends[:-1]), strict=True))

    def readings(self, faces: list[Face]) -> Tensor:
        """What the reader saw in them, back on the device."""
        return self._pixels.upload(np.array([face.reading for face in faces], np.float32))

    def recognise(self, faces: Tensor) -> Array:
        embeddings = self.run(Task.RECOGNISE, {"image": faces})["embedding"]
        with self._stopwatch.stage("networks"):
            return np.array(self._checked(self._pixels.download(embeddings)()))

    def check(self, *outputs: Tensor) -> Callable[[], object]:
        """A function that raises if a value is not finite. Only that waits for the device."""
        total = self._pixels.download(sum(values.sum() for values in outputs))
        return lambda: self._checked(total())

    def _checked(self, values: Tensor) -> Tensor:
        if not np.isfinite(values).all():
            raise BackendError(f"the model's output is not finite at {self.backend.precision}")
        return values

    def _run_from_host(self, task: Task, inputs: Tensors, repeats: bool = False) -> Tensors:
        arrays = {name: self._pixels.download(values)() for name, values in inputs.items()}
        images = arrays["image"]
        is_new = [
            not (repeats and n and np.array_equal(x, images[n - 1])) for n, x in enumerate(images)
        ]
        rows = (np.cumsum(is_new) - 1).tolist()
        if all(is_new):
            outputs = self.backend.run(task, arrays)
        elif len(arrays) > 1:
            outputs = self.backend.run_shared(task, arrays | {"image": images[is_new]}, rows)
        else:
            outputs = {
                k: v[rows] for k, v in self.backend.run(task, {"image": images[is_new]}).items()
            }
        return {name: self._pixels.upload(values) for name, values in outputs.items()}
