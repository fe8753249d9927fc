"""ONNX Runtime's CUDA provider, with I/O binding. It never settles for the CPU."""

import sys
from contextlib import redirect_stdout
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from engine.backends.gpu.admission import admit
from engine.backends.gpu.backend import DeviceArrays, GpuBackend, device_layout, pieces
from engine.backends.gpu.passes import gpu_graph
from engine.backends.libcuda import DEVICE, require_driver
from engine.backends.onnxruntime.cpu import OnnxRuntimeBackend, ort, session_options
from engine.bundle import Bundle
from engine.bundle.tasks import Task
from engine.errors import BackendError, one_line
from engine.support.arrays import Arrays

PROVIDER = "CUDAExecutionProvider"


class OnnxRuntimeCudaBackend(GpuBackend, OnnxRuntimeBackend):
    precisions = "fp16", "fp32"

    def __init__(self, bundle: Bundle, precision: str) -> None:
        GpuBackend.__init__(self, bundle, precision)
        if PROVIDER not in ort.get_available_providers():
            raise BackendError("this is the CPU build: replace it with onnxruntime-gpu")
        if cuda := getattr(ort, "cuda_version", ""):
            require_driver(int(cuda.split(".")[0]), "onnxruntime-gpu", "use another backend")
        self._bundle, self._sessions, self._lock = bundle, {}, Lock()
        _load_cuda_libraries()
        admit(self, bundle)

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        session = self._session(task, inputs["image"].dtype)
        names, results = [output.name for output in session.get_outputs()], []
        for given in pieces(inputs, inputs["image"]):
            binding = session.io_binding()
            given = {name: np.ascontiguousarray(array) for name, array in given.items()}
            for name, array in given.items():
                binding.bind_cpu_input(name, array)
            for name in names:
                binding.bind_output(name, "cuda", DEVICE)
            _run(session, binding)
            results.append(binding.copy_outputs_to_cpu())
        return dict(zip(names, map(np.concatenate, zip(*results, strict=True)), strict=True))

    def enqueue(self, task: Task, inputs: DeviceArrays, outputs: DeviceArrays) -> None:
        image, signature = inputs["image"], self.signatures[task]
        session = self._session(task, device_layout(image).dtype)
        for arrays in pieces({**inputs, **outputs}, image):
            binding, layout = session.io_binding(), device_layout(arrays["image"])
            for bind, layouts in (
                (binding.bind_input, signature.inputs(layout)),
                (binding.bind_output, signature.outputs(layout)),
            ):
                for name, (shape, dtype) in layouts.items():
                    bind(name, "cuda", DEVICE, dtype.type, shape, arrays[name].data_ptr())
            _run(session, binding)

    def _open(self, task: Task, image_type: np.dtype) -> Any:
        graph = gpu_graph(self._bundle, task, image_type, self.precision).SerializeToString()
        provider = PROVIDER, {"device_id": DEVICE, "use_tf32": 0}
        try:
            session = ort.InferenceSession(graph, session_options(), [provider], enable_fallback=0)
        except Exception as error:  # its errors share no base class
            raise BackendError(f"its CUDA provider did not start: {one_line(error)}") from error
        if PROVIDER not in session.get_providers():
            raise BackendError("its CUDA provider did not load, and it would run on the CPU")
        return session


@cache
def _load_cuda_libraries() -> None:
    """Those that pip installed are not on the loader's path. It reports failures on stdout."""
    with redirect_stdout(sys.stderr):
        ort.preload_dlls()


def _run(session: Any, binding: Any) -> None:
    try:
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
    except Exception as error:  # as above
        raise BackendError(f"the GPU failed: {one_line(error)}") from error
