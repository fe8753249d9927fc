"""Each way to run the content encoder and the generator on a GPU."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from benchmarks.baselines import PlainNetwork
from engine import Translator
from engine.backends import GPU_BACKENDS, open_backend
from engine.backends.gpu.backend import GpuBackend, device_layout
from engine.backends.gpu.eight_bits import FORMATS
from engine.backends.gpu.protocols import Slot
from engine.backends.gpu.tensors import run_on_device
from engine.backends.tensorrt.prebuild import build_validated
from engine.backends.tensorrt.spec import EngineSpec
from engine.bundle import SAMPLE, Bundle
from engine.bundle.modules import to_levels, to_network
from engine.bundle.tasks import Layout, Task
from engine.media.images import read_image
from export.tracing import quiet_exporter

EAGER, COMPILED, PLAIN_TENSORRT = "PyTorch eager", "torch.compile", "plain ONNX to TensorRT"
BASELINES = EAGER, COMPILED, PLAIN_TENSORRT


@dataclass(frozen=True)
class Case:
    bundle: Bundle
    plain: PlainNetwork  # in FP32, on the device
    image: Tensor
    domain: Tensor
    style: Tensor

    @classmethod
    def at(cls, bundle: Bundle, plain: PlainNetwork, size: int, batch: int) -> "Case":
        photo, manifest = read_image(SAMPLE).pixels[:400, 60:460], bundle.manifest
        images = np.stack([cv2.resize(photo[row:], (size, size)) for row in range(batch)])
        domain = np.eye(manifest.domain_dim, dtype=np.float32)[[0] * batch]
        style = np.random.default_rng(0).standard_normal((1, manifest.style_dim), np.float32)
        arrays, device = (images, domain, style.repeat(batch, 0)), next(plain.parameters()).device
        return cls(bundle, plain, *(torch.tensor(array, device=device) for array in arrays))

    def floats(self, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """A baseline goes from floats to floats, and converts no pictures."""
        inputs = to_network(self.image), self.domain, self.style
        return tuple(values.to(dtype).contiguous() for values in inputs)

    def decibels(self, output: Tensor) -> float:
        """Of the first picture of a runner's output, as a finished frame, against FP32."""
        frame = (output if output.dtype == torch.uint8 else to_levels(output.float()))[0].float()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            exact = to_levels(self.plain(*(values[:1] for values in self.floats(torch.float32))))
        error = (frame.to(exact.device).round() - exact[0].round()).square().mean()
        return float(10 * torch.log10(255**2 / error.clamp(min=1e-10)))


Run = Callable[[], Tensor]  # one batch, which need not have finished when it returns
Runner = Callable[[Case], Iterator[Run]]  # the settings worth trying; the fastest counts


def on_device(name: str, precision: str, case: Case) -> Iterator[Run]:
    inputs = {"image": case.image, "domain": case.domain, "style": case.style}
    if name == "tensorrt":  # with the plugin, if that is faster
        image = device_layout(case.image)
        spec = EngineSpec.covering(Task.FRAME, image, case.bundle.manifest, precision)
        build_validated(case.bundle, [spec], None, tries_int8=False)
    with closing(open_backend(case.bundle, name, precision)[1]) as backend:
        assert isinstance(backend, GpuBackend)
        yield lambda: run_on_device(backend, Task.FRAME, inputs)["frame"]


def from_host(name: str, case: Case) -> Iterator[Run]:
    """Each call takes one batch from a stream that keeps flowing."""
    frames, batch = case.image.cpu().numpy(), len(case.image)
    domain, style = (vectors[0].cpu().numpy() for vectors in (case.domain, case.style))
    with Translator(case.bundle.folder, backend=name, precision="fp16", batch=batch) as translator:
        options: Any = {"region": "frame", "max_size": frames.shape[1], "temporal": False}
        stream = translator.stream(cycle(frames), domain=domain, style=style, **options)
        with closing(stream):

            def run() -> Tensor:
                first, *_ = islice(stream, batch)
                return torch.from_numpy(first[None])

            yield run


def eager(case: Case) -> Iterator[Run]:
    for layout in (torch.contiguous_format, torch.channels_last):
        network = copy.deepcopy(case.plain).half().to(memory_format=layout)  # type: ignore[call-overload]
        image, *vectors = case.floats(torch.float16)
        yield partial(network, image.contiguous(memory_format=layout), *vectors)


def compiled(case: Case) -> Iterator[Run]:
    torch.compiler.reset()
    inputs, network = case.floats(torch.float16), copy.deepcopy(case.plain).half()
    with_graphs = torch.compile(network, mode="reduce-overhead", dynamic=False, fullgraph=True)

    def run() -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return with_graphs(*inputs)

    yield run


def plain_tensorrt(case: Case) -> Iterator[Run]:
    """A stock export at a fixed shape, replayed as a CUDA graph like ours."""
    from engine.backends.tensorrt.builder import build_model
    from engine.backends.tensorrt.driver import open_driver
    from engine.backends.tensorrt.runtime import Engine, Execution

    inputs = dict(zip(("image", "domain", "style"), case.floats(torch.float16), strict=True))
    with quiet_exporter():
        network = copy.deepcopy(case.plain).half()
        program = torch.onnx.export(
            network, (*inputs.values(),), input_names=[*inputs], output_names=["y"], verbose=False
        )
    assert program is not None
    result, driver = torch.empty_like(inputs["image"]), open_driver()
    given, wanted = (
        {k: Slot(v, Layout(tuple(v.shape), np.dtype(np.float16))) for k, v in tensors.items()}
        for tensors in (inputs, {"y": result})
    )
    plan = build_model(program.model_proto, {}, {}).plan
    torch.cuda.synchronize()
    with driver.current():
        stream = driver.stream()
        with closing(Execution(Engine(plan, driver), given, wanted, stream)) as execution:

            def run() -> Tensor:
                execution.launch(stream)
                return result

            yield run


RUNNERS: dict[str, Runner] = {
    **{name: partial(on_device, name, "fp16") for name in GPU_BACKENDS},
    **{f"{name}, {p}": partial(on_device, name, p) for name in GPU_BACKENDS for p in FORMATS},
    **{f"{name}, stream from host": partial(from_host, name) for name in GPU_BACKENDS},
    EAGER: eager,
    COMPILED: compiled,
    PLAIN_TENSORRT: plain_tensorrt,
}
