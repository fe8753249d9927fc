"""Ties the first three numbers of the style to the colour of a picture's subject.

Left to itself, a small style encoder takes longer to find colour than a short run lasts.
"""

import torch
from torch import Tensor, nn

BRIGHTNESS_WARMTH_GREEN = (1 / 3, 1 / 3, 1 / 3), (1, 0, -1), (-0.5, 1, -0.5)
LEAST_SPREAD = 1e-3
MEMORY = 0.999  # of the statistics, a step


def tint(picture: Tensor) -> Tensor:
    return picture - picture.mean(1, keepdim=True)


def colour_on_white(picture: Tensor) -> Tensor:
    weight = (1 - picture.amin(1, keepdim=True)).clamp(max=0.5).square() + 1e-6
    return (picture * weight).sum((2, 3), True) / weight.sum((2, 3), True)


class ColourCode(nn.Module):
    """Colours are standardised, so that a sampled style gives a usual one."""

    def __init__(self) -> None:
        super().__init__()
        self.axes = nn.Buffer(torch.tensor(BRIGHTNESS_WARMTH_GREEN))
        self.sums = nn.Buffer(torch.zeros(3, 1, 3))  # of each axis to the powers 0, 1 and 2

    def forward(self, style: Tensor, colour: Tensor) -> Tensor:
        """The squared error to the colour's code."""
        with torch.no_grad():
            values = (colour.flatten(1)[:, None] * self.axes).sum(2)
            powers = torch.stack([values**power for power in range(3)])
            self.sums.mul_(MEMORY).add_(powers.sum(1, keepdim=True))
            _, mean, square = self.sums / self.sums[0]
            spread = (square - mean**2).clamp(min=LEAST_SPREAD**2).sqrt()
        return (style[:, :3] - ((values - mean) / spread).clamp(-3, 3)).square().mean()
