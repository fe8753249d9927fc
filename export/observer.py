"""A backend in PyTorch that notes the range of what goes into each convolution."""

from functools import partial

import torch
from torch import Tensor, nn

from dmit_core.networks import EditingGenerator
from engine.backends.base import Backend
from engine.backends.openvino import winograd
from engine.bundle import Ranges
from engine.bundle.modules import task_modules
from engine.bundle.tasks import Task
from engine.bundle.trained import TrainedModel
from engine.support.arrays import Arrays

PICTURE_CHANNELS = 3


def winograd_rows(x: Tensor) -> Tensor:
    """Each row of the transformed patches, as further channels."""
    padded = nn.functional.pad(x, (0, 0, 1, 1), "reflect")
    patches = padded.unfold(2, winograd.PATCH, winograd.TILE)
    return (patches @ x.new_tensor(winograd.PATCH_IN.T)).movedim(4, 1).flatten(1, 2)


class Observer(Backend):
    precision = "fp32"

    def __init__(self, model: TrainedModel) -> None:
        self._modules = task_modules(model)
        self._ends: dict[str, Tensor] = {}
        self.work: dict[str, int] = {}  # multiplications a picture
        generator = model.network.generator
        flow = generator.flow if isinstance(generator, EditingGenerator) else None
        self._hooks = [
            layer.register_forward_hook(partial(self._note, f"{name}.weight"))
            for name, layer in model.network.named_modules()
            # A warp shows its rounding as wobble, whatever its PSNR.
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer is not flow
        ]

    def ranges(self, headroom: float) -> Ranges:
        """The calibration ranges, widened by `headroom` except for a picture's, which is known."""
        widened = {
            name: ends if ends.shape[1] == PICTURE_CHANNELS else ends + (headroom - 1) * outward
            for name, ends in self._ends.items()
            for outward in [torch.stack([ends[0].clamp(max=0), ends[1].clamp(min=0)])]
        }
        return {
            name: [[float(f"{value:.6g}") for value in end] for end in ends.tolist()]
            for name, ends in widened.items()
        }

    def _note(self, name: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        (x,), weight = inputs, layer.get_parameter("weight")
        if x.shape[1] == PICTURE_CHANNELS:  # the next picture may be lighter than any seen here
            self._widen(name, x.new_tensor([-1, 1]).expand(1, PICTURE_CHANNELS, 1, 2))
        self._widen(name, x)
        self.work[name] = min(x[0, 0].numel(), output[0, 0].numel()) * weight.numel()
        if not (isinstance(layer, nn.Conv2d) and layer.padding_mode == "reflect"):
            return
        if winograd.suits(weight.shape, layer.stride[0]) and x.shape[2] >= winograd.TILE:
            self._widen(name + winograd.RANGES_SUFFIX, winograd_rows(x))

    def _widen(self, name: str, x: Tensor) -> None:
        low, high = x.amin((0, 2, 3)), x.amax((0, 2, 3))
        lowest, highest = self._ends.get(name, (low, high))
        self._ends[name] = torch.stack([low.minimum(lowest), high.maximum(highest)])

    def run(self, task: Task, inputs: Arrays) -> Arrays:
        outputs = self._modules[task](**{k: torch.tensor(v) for k, v in inputs.items()})
        return {name: tensor.contiguous().numpy() for name, tensor in outputs.items()}

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
