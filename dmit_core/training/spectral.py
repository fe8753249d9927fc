"""Spectral norm, computed once a step and outside the networks.

The networks stay plain, so that one set of normalised weights serves every pass of a step, and
torch.compile sees none of the power iteration. Checkpoints export with the norm folded in.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.checkpoint import Tensors
from dmit_core.layers import CentralBiases

FIRST_ITERATIONS = 40


def _matrix(layer: nn.Module) -> Tensor:
    weight = layer.get_parameter("weight")
    return (weight.transpose(0, 1) if isinstance(layer, nn.ConvTranspose2d) else weight).flatten(1)


class SpectralNorms(nn.Module):
    """For every layer of `network` whose name begins with one of `parts`."""

    def __init__(self, network: nn.Module, parts: tuple[str, ...]) -> None:
        super().__init__()
        kinds = nn.Conv2d | nn.ConvTranspose2d | nn.Linear | CentralBiases
        self.layers = {
            name: layer
            for name, layer in network.named_modules()
            if name.startswith(parts) and isinstance(layer, kinds) and layer.weight.requires_grad
        }
        for name, layer in self.layers.items():
            self.register_buffer(name.replace(".", "/"), torch.randn(len(_matrix(layer))))
        self.settle()

    def settle(self) -> None:
        """For weights that are new."""
        self.refine(FIRST_ITERATIONS)

    @torch.no_grad()
    def refine(self, iterations: int = 1) -> None:
        """Power iteration on each layer's first singular vector."""
        for name in [*self.layers] * iterations:
            for vector, matrix in self._parts(name):
                vector.copy_(F.normalize(matrix @ (vector @ matrix), dim=0))

    def forward(self, prefix: str = "") -> Tensors:
        """The normalised weights whose names begin with `prefix`."""
        chosen = (name for name in self.layers if name.startswith(prefix))
        return {f"{name}.weight": self._normalised(name) for name in chosen}

    def _normalised(self, name: str) -> Tensor:
        layer, parts = self.layers[name], self._parts(name)
        norms = [(vector @ matrix).norm() for vector, matrix in parts]
        if isinstance(layer, CentralBiases):
            return torch.cat([rows / norm for (_, rows), norm in zip(parts, norms, strict=True)])
        return layer.get_parameter("weight") / norms[0]

    def _parts(self, name: str) -> list[tuple[Tensor, Tensor]]:
        """Singular vectors and their matrices. Each CBIN's rows count as a layer of their own."""
        layer = self.layers[name]
        vector, matrix = self.get_buffer(name.replace(".", "/")), _matrix(layer)
        if not isinstance(layer, CentralBiases):
            return [(vector, matrix)]
        return list(zip(vector.split(layer.widths), matrix.split(layer.widths), strict=True))
