"""Swaps the layers of dmit_core's networks for ones that suit a GPU, leaving their wiring alone.

Feature maps are channels-last in the chosen type. Pictures, vectors and the warp stay in FP32.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.kernel_norm import KernelNorm, with_border
from dmit_core.layers import ResidualBlock
from dmit_core.networks import EditingGenerator
from dmit_core.norm import FusedNorm, replace_norms
from engine.backends.cuda.eight_bit_conv import EightBitConv
from engine.backends.cuda.stem import StripConv
from engine.backends.gpu.blocks import block_kernel, block_side
from engine.backends.gpu.eight_bits import input_steps
from engine.bundle.modules import task_inputs, task_modules
from engine.bundle.tasks import DMIT_TASKS
from engine.bundle.trained import TrainedModel


class FastConv(nn.Module):
    """It takes over `conv`, and leaves reflection to the norm before it where there is one."""

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d, dtype: torch.dtype, side: int) -> None:
        super().__init__()
        self.dtype, self.side, self.border = dtype, side, _reflection(conv)
        self.centres = self.gives_floats = False
        if self.border:
            conv.padding_mode, conv.padding = "zeros", (0, 0)
        if side > 1:
            conv.stride = side, side
            conv.weight.data = torch.from_numpy(block_kernel(conv.weight.numpy(), side))
            if conv.bias is not None:
                conv.bias.data = conv.bias.repeat_interleave(side**2)
        self.conv = conv.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        if self.centres:
            x = x - x.mean((2, 3), keepdim=True)
        if self.border:
            whole, border = with_border(x)
            x = whole if border == self.border else F.pad(x, [self.border] * 4, "reflect")
        y = self.conv(x.to(self.dtype, memory_format=torch.channels_last))
        y = F.pixel_shuffle(y, self.side) if self.side > 1 else y
        return y.float() if self.gives_floats else y


def _reflection(conv: nn.Module) -> int:
    reflects = isinstance(conv, nn.Conv2d) and conv.padding_mode == "reflect"
    return int(conv.padding[0]) if reflects else 0  # type: ignore[index]


def map_type(precision: str) -> torch.dtype:
    return torch.float32 if precision == "fp32" else torch.float16


def make_fast(model: TrainedModel, precision: str) -> None:
    """Rewrites the network in place. The reader and the retouching stay as they are."""
    network, manifest, dtype = model.network, model.manifest(), map_type(precision)
    steps, (norms, residuals) = input_steps(model.ranges, precision), _wiring(model)
    generator = network.generator
    stem = next(x for x in network.content_encoder.modules() if isinstance(x, nn.Conv2d))
    flow = generator.flow if isinstance(generator, EditingGenerator) else None
    replace_norms(network, KernelNorm)
    layers: dict[str, Any] = dict(network.named_modules())
    for name, layer in layers.items():
        if name in norms and _reflection(layer):
            layers[norms[name]].border = _reflection(layer)
        if step := steps.get(f"{name}.weight"):
            network.set_submodule(name, quantized := EightBitConv(layer, precision, step))
            keeps_floats = norms[name] in residuals
            layers[norms[name]].quantize(quantized.dtype, step, keeps_floats=keeps_floats)
        elif isinstance(layer, nn.Linear):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        elif layer is stem and _reflection(stem) and stem.stride == (1, 1):
            network.set_submodule(name, StripConv(stem, dtype))
        elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            side = block_side(layer.weight.shape, manifest) if layer is generator.head else 1
            fast = FastConv(layer, dtype, side)
            fast.gives_floats = layer in (generator.head, flow)
            # The norm after it removes the mean anyway; FP16 would lose a dim picture's detail.
            fast.centres = layer is stem and bool(fast.border)
            network.set_submodule(name, fast)


def _wiring(model: TrainedModel) -> tuple[dict[str, str], set[str]]:
    """The norm before each convolution, and the norms that feed a residual sum; by tracing."""
    names = {layer: name for name, layer in model.network.named_modules()}
    sources: dict[Tensor, str] = {}  # a tensor hashes by its identity
    norms, residuals = {}, set()

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, FusedNorm):
            sources[output] = names[layer]
        elif isinstance(layer, nn.Conv2d) and inputs[0] in sources:
            norms[names[layer]] = sources[inputs[0]]
        elif isinstance(layer, ResidualBlock):
            residuals.add(sources[inputs[0]])

    side = model.network.config.min_size
    inputs = task_inputs(model, torch.zeros(1, side, side, 3, dtype=torch.uint8))
    hooks = [layer.register_forward_hook(watch) for layer in names]
    modules = task_modules(model)
    for task in DMIT_TASKS:
        modules[task](**inputs[task])
    for hook in hooks:
        hook.remove()
    return norms, residuals
