"""Ties the first three numbers of the style to the colour of a picture's subject.

Left to itself, a small style encoder takes longer to find colour than a short run lasts.
"""

import torch
from torch import Tensor, nn

BRIGHTNESS_WARMTH_GREEN = (1 / 3, 1 / 3, 1 / 3), (1, 0, -1), (-0.5, 1, -0.5)
LEAST_SPREAD = 1e-3
MEMORY = 0.999  # of the statistics, a step: what measures the colours may still be learning
USUAL = 1.5  # spreads from the mean; rarer colours are mostly mistakes of measurement


def tint(picture: Tensor) -> Tensor:
    return picture - picture.mean(1, keepdim=True)


def mean_colour(picture: Tensor, mask: Tensor) -> Tensor:
    weight = mask.square() + 1e-6
    return (picture * weight).sum((2, 3), True) / weight.sum((2, 3), True)


def colour_on_white(picture: Tensor) -> Tensor:
    return mean_colour(picture, (1 - picture.amin(1, keepdim=True)).clamp(max=0.5))


class ColourCode(nn.Module):
    """Colours are standardised within their kind, so that a sampled style is usual for any."""

    def __init__(self, kinds: int = 1) -> None:
        super().__init__()
        self.axes = nn.Buffer(torch.tensor(BRIGHTNESS_WARMTH_GREEN))
        self.inverse = nn.Buffer(self.axes.inverse().contiguous())
        self.sums = nn.Buffer(torch.zeros(3, kinds, 3))  # of each axis to the powers 0, 1 and 2

    def forward(self, style: Tensor, colour: Tensor, kind: Tensor | None = None) -> Tensor:
        """The squared error to the colour's code. `kind` is (N, kinds); each row adds up to 1."""
        kind = torch.ones_like(style[:, :1]) if kind is None else kind
        with torch.no_grad():
            values = (colour.flatten(1)[:, None] * self.axes).sum(2)
            powers = torch.stack([values**power for power in range(3)])
            self.sums.mul_(MEMORY).add_((powers[:, :, None] * kind[..., None]).sum(1))
            mean, spread = self._moments(kind)
        return (style[:, :3] - ((values - mean) / spread).clamp(-3, 3)).square().mean()

    @torch.no_grad()
    def colour(self, style: Tensor, kind: Tensor) -> Tensor:
        mean, spread = self._moments(kind)
        values = mean + spread * style[:, :3].clamp(-USUAL, USUAL)
        return (values[:, None] * self.inverse).sum(2)[..., None, None]

    def _moments(self, kind: Tensor) -> tuple[Tensor, Tensor]:
        count, total, squares = (self.sums[:, None] * kind[..., None]).sum(2)
        mean, square = (sums / count.clamp(min=1e-6) for sums in (total, squares))
        return mean, (square - mean**2).clamp(min=LEAST_SPREAD**2).sqrt()
