"""With no GPU: the host's share of the GPU path, which bounds the rate that any GPU could reach.

The path runs on CPU tensors in one thread, and all that a GPU would do is taken off the clock: the
networks, and every PyTorch call. Those calls are counted, since launching each also takes time.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from benchmarks.scenes import SCENES, as_nv12, footage, there_and_back
from engine import Translator
from engine.backends import open_backend
from engine.backends.gpu.backend import MAX_BATCH, DeviceArrays, GpuBackend
from engine.bundle import Bundle, open_bundle
from engine.bundle.tasks import Task
from engine.support.arrays import Arrays
from engine.support.console import Parser, run_command
from engine.support.stopwatch import Stopwatch

DEVICE = "device"
LARGE_BYTES, UNUSED_REFERENCES = 1 << 18, 3


class OffTheClock(TorchFunctionMode):
    def __init__(self, stopwatch: Stopwatch) -> None:
        super().__init__()
        self._stopwatch, self.calls = stopwatch, 0
        self._held: list[object] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func.__name__ == "__get__":  # a shape or a type
            return func(*args)
        self.calls += 1
        with self._stopwatch.stage(DEVICE):
            # Large results are freed here too: on a CPU that is slow, and on a GPU it is not.
            self._held = [x for x in self._held if sys.getrefcount(x) > UNUSED_REFERENCES]
            result = func(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not any(result is x for x in self._held):
                self._held += [result] * (result.nbytes >= LARGE_BYTES)
            return result


class StandIn(GpuBackend):
    """The real networks on the CPU, behind a GPU backend's interface."""

    device = "cpu"
    stopwatch: Stopwatch

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle, "fp32")
        self._backend = open_backend(bundle, "auto", "fp32")[1]

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        with self.stopwatch.stage(DEVICE):
            return self._backend.run(task, inputs)

    def enqueue(self, task: Task, inputs: DeviceArrays, outputs: DeviceArrays) -> None:
        for name, values in self.run(task, {k: v.numpy() for k, v in inputs.items()}).items():
            outputs[name].copy_(torch.from_numpy(values))

    def close(self) -> None:
        self._backend.close()


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.gpu.host_time", description=__doc__)
    parser.add_argument("--scene", choices=SCENES, default="1080p-close-up")
    parser.add_argument("--frames", type=int, default=6 * MAX_BATCH)
    parser.add_argument("--face-detector")
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    on_host = list(map(as_nv12, footage(SCENES[args.scene], min(args.frames, 60))))
    on_device = [replace(surface, data=torch.from_numpy(surface.data)) for surface in on_host]
    bundle = open_bundle("faces")
    backend = StandIn(bundle)
    with Translator(bundle, backend=backend, face_detector=args.face_detector) as translator:
        backend.stopwatch, backend.lanes = translator.stopwatch, 0
        for name, surfaces, live in [
            ("NV12 on the device", on_device, False),
            ("NV12 on the host", on_host, False),
            ("NV12 on the device, live", on_device, True),
        ]:
            frames, batch = there_and_back(surfaces, args.frames), 1 if live else translator.batch
            translator.stopwatch.take()
            with OffTheClock(translator.stopwatch) as mode, translator.stopwatch.stage("other"):
                results = translator.translations(frames, domain="smile", live=live)
                edited = sum(result.changed for result in results)
            batches, stages = len(frames) / batch, translator.stopwatch.take()
            host = {k: 1000 * v / batches for k, v in stages.items() if k not in (DEVICE, "load")}
            print(
                f"{name}: {sum(host.values()):.1f} ms and {mode.calls / batches:.0f} PyTorch calls"
                f" a batch of {batch}; {edited} of {len(frames)} frames edited\n  "
                + ", ".join(f"{stage} {value:.1f}" for stage, value in sorted(host.items()))
            )
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
