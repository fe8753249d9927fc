"""ONNX Runtime on the CPU."""

from threading import Lock
from typing import Any

import numpy as np

from engine.backends.base import Backend
from engine.backends.libraries import import_onnxruntime
from engine.bundle import Bundle
from engine.bundle.graphs import task_graph
from engine.bundle.tasks import Task
from engine.errors import BackendError
from engine.support.arrays import Arrays

ort = import_onnxruntime()


def session_options() -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    # An idle session's spinning threads would take the cores from the next one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


class OnnxRuntimeBackend(Backend):
    def __init__(self, bundle: Bundle, precision: str) -> None:
        if precision not in ("auto", "fp32"):
            raise BackendError(f"on a CPU it has fp32 only, not {precision}")
        self.precision = "fp32"
        self._bundle = bundle
        self._sessions: dict[tuple[Task, np.dtype], Any] = {}
        self._lock = Lock()

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        session = self._session(task, inputs["image"].dtype)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))

    def _session(self, task: Task, image_type: np.dtype) -> Any:
        with self._lock:
            if (task, image_type) not in self._sessions:
                self._sessions[task, image_type] = self._open(task, image_type)
            return self._sessions[task, image_type]

    def _open(self, task: Task, image_type: np.dtype) -> Any:
        graph = task_graph(self._bundle, task, image_type).SerializeToString()
        return ort.InferenceSession(graph, session_options(), providers=["CPUExecutionProvider"])

    def close(self) -> None:
        self._sessions.clear()
