"""The texture of teeth that is painted between parted lips."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.retouch.maps import LIGHT_TERMS, look_up

SIZE = 40, 128  # from corner to corner, and hanging from the upper lip
TOP, DEPTH = -0.1, 0.85  # in the mouth's frame
HIDDEN = 0.04  # of the gums, which the wide smiles that the texture comes from show


class Teeth(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.texture = nn.Buffer(torch.zeros(1, 3, *SIZE))
        self.lighting = nn.Buffer(torch.zeros(LIGHT_TERMS, 3))

    def colour(self, light: Tensor) -> Tensor:
        return (light @ self.lighting).exp()[..., None, None]

    def forward(self, u: Tensor, depth: Tensor, *, soft: bool = False) -> Tensor:
        """`depth` is below the upper lip. A `soft` texture does not alias in a small view."""
        texture = F.avg_pool2d(self.texture, 2) if soft else self.texture
        return look_up(
            texture.expand(u.shape[0], -1, -1, -1), u, (depth + HIDDEN - TOP) * (2 / DEPTH) - 1
        )
