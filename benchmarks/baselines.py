"""The other ways to run this network: PyTorch eager, and a plain export of it."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.networks import DMIT
from dmit_core.norm import EPSILON, FusedNorm, replace_norms
from engine.backends.libraries import import_onnxruntime, openvino_core
from engine.support.arrays import Array
from export.tracing import quiet_exporter

Run = Callable[[], Array]


class _StockNorm(FusedNorm):
    """The layers that people write by hand, for which every runtime has a fast path."""

    def normalise(self, x: Tensor) -> Tensor:
        if self.across_channels:
            return F.layer_norm(x, x.shape[1:], eps=EPSILON)
        return F.instance_norm(x, eps=EPSILON)


class PlainNetwork(nn.Module):
    """Content encoder and generator, from floats to floats: a baseline converts no pictures."""

    def __init__(self, network: DMIT) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        replace_norms(self.network, _StockNorm)
        self.eval()

    def forward(self, image: Tensor, domain: Tensor, style: Tensor, *present: Tensor) -> Tensor:
        content = self.network.content_encoder(image)
        if not present:
            return self.network.generator(content, domain, style)
        return self.network.generator(content, domain, style, image, *present).apply(image)


def open_baselines(network: DMIT, inputs: tuple[Tensor, ...]) -> dict[str, Run]:
    """Each at its default settings and a fixed shape. The first is the FP32 reference."""
    plain = PlainNetwork(network)
    with quiet_exporter():
        program = torch.onnx.export(plain, inputs, verbose=False)
    assert program is not None
    graph = program.model_proto.SerializeToString()
    feed = {v.name: x.numpy() for v, x in zip(program.model.graph.inputs, inputs, strict=True)}

    session = import_onnxruntime().InferenceSession(graph, providers=["CPUExecutionProvider"])
    core = openvino_core()
    compiled = core.compile_model(core.read_model(graph), "CPU")
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return {
        "PyTorch eager, f32": lambda: plain(*inputs).numpy(),
        "plain export, ONNX Runtime, f32": lambda: session.run(None, feed)[0],
        f"plain export, OpenVINO, {precision}": lambda: compiled(feed)[0],
    }
