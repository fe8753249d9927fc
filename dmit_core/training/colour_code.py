"""Ties the first three numbers of the style to the colour of a picture's subject.

Left to itself, a small style encoder takes longer to find colour than a short run lasts.
"""

import torch
from torch import Tensor, nn

BRIGHTNESS_WARMTH_GREEN = (1 / 3, 1 / 3, 1 / 3), (1, 0, -1), (-0.5, 1, -0.5)
LEAST_SPREAD = 1e-3


def tint(picture: Tensor) -> Tensor:
    return picture - picture.mean(1, keepdim=True)


def mean_colour(picture: Tensor, mask: Tensor) -> Tensor:
    weight = mask.square() + 1e-6
    return (picture * weight).sum((2, 3), True) / weight.sum((2, 3), True)


def colour_on_white(picture: Tensor) -> Tensor:
    return mean_colour(picture, (1 - picture.amin(1, keepdim=True)).clamp(max=0.5))


class ColourCode(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.axes = nn.Buffer(torch.tensor(BRIGHTNESS_WARMTH_GREEN))
        self.sums = nn.Buffer(torch.zeros(3, 3))  # of each axis to the powers 0, 1 and 2

    def forward(self, style: Tensor, colour: Tensor) -> Tensor:
        """The squared error to the colour, standardised so that sampled styles are usual ones."""
        with torch.no_grad():
            values = (colour.flatten(1)[:, None] * self.axes).sum(2)
            self.sums.add_(torch.stack([values**power for power in range(3)]).sum(1))
            mean, square = self.sums[1:] / self.sums[0]
            wanted = (values - mean) / (square - mean**2).clamp(min=LEAST_SPREAD**2).sqrt()
        return (style[:, :3] - wanted.clamp(-3, 3)).square().mean()
