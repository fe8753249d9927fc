"""Parts a mouth's lips for a smile, or shuts them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dmit_core.retouch.maps import brightness, mean_under, ramp
from dmit_core.retouch.mouth import POWERS, Mouth, curve

UPPER_SHARE = 0.35  # of an opening, that the upper lip makes
NOSE, CHIN = 0.85, 2.2  # how far the lips' motion carries, up and down
SEAM = 0.035  # of each shut lip is in the other's shadow, and is dropped when they part
PARTING, SHUTTING = (0.4, 0.9), (0.1, 0.8)  # the amounts at which each begins, and is complete
LEAST_PARTING = 0.4  # a narrower slit would show no teeth, only a ragged line
CURL = 0.07  # lips that do not part bend further instead
# Openings that show no more than the tips of teeth, at rest and in a smile. A whole one is 0.37.
SLITS, GAPE = (0.2, 0.09), 0.3  # the second is too wide to paint, even if it shows no teeth


class Parting(NamedTuple):
    """The inner edges of the lips, as curves of the mouth's frame."""

    upper: Tensor
    lower: Tensor
    new_upper: Tensor
    new_lower: Tensor
    painted: Tensor  # (N, 1, 1, 1): 1 where teeth are painted between them
    shut: Tensor  # (N, 1, 1, 1): 1 where an open mouth has been shut

    def apply(self, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each place: the `v` to its source, its depth below the upper lip, and how far it
        lies between the lips, which is below 0 outside them.
        """
        top, bottom = curve(self.new_upper, u), curve(self.new_lower, u)
        above, below = F.relu(top - v), F.relu(v - bottom)
        # Further from the lips, their motion pulls on a wider stretch of skin.
        raised = curve(self.upper - self.new_upper, u / (1 + above)) * F.relu(1 - above / NOSE)
        lowered = curve(self.lower - self.new_lower, u / (1 + below)) * F.relu(1 - below / CHIN)
        between = ((v - top) / (F.relu(bottom - top) + 0.01)).clamp(0, 1)
        inside = torch.minimum(torch.minimum(v - top, bottom - v), 1 - u.abs())
        return raised + between * (lowered - raised), v - top, inside


def shows_teeth(
    picture: Tensor, mouth: Mouth, u: Tensor, v: Tensor, lips: Tensor, smiling: Tensor
) -> Tensor:
    """(N, 1): 1 where what is between the lips has to stay. `u` and `v` place each pixel."""
    upper, lower = mouth.edges[:, 1], mouth.edges[:, 2]
    between = ramp(torch.minimum(v - curve(upper, u), curve(lower, u) - v), 0, 0.04)
    light = brightness(picture)
    is_bright = mean_under(light**3, between) > 0.5 * mean_under(light, lips) ** 3
    opening = lower[:, :1] - upper[:, :1]
    slit = SLITS[0] + (SLITS[1] - SLITS[0]) * ramp(smiling, 0.1, 0.5)
    return ((opening > slit).float() * is_bright.flatten(1) + (opening > GAPE)).clamp(max=1)


def part_lips(mouth: Mouth, smile: Tensor, amounts: Tensor, own: Tensor, more: Tensor) -> Parting:
    """`smile` is the opening of a whole smile, and `own` is from `shows_teeth`. `amounts` part and
    shut the lips. `more` is the amount of smile, even where they may not part.
    """
    upper, lower = mouth.edges[:, 1], mouth.edges[:, 2]
    gap, apart, shut = (
        lower - upper,
        ramp(amounts[:, :1], *PARTING),
        ramp(amounts[:, 1:], *SHUTTING),
    )
    seam, drawn = upper + UPPER_SHARE * gap, apart * (apart > LEAST_PARTING) * (1 - own)
    # Stretched lips lose the waves of their seam, but keep the bend that the head's tilt gives.
    plain = F.pad(seam[:, :2] + seam[:, 2:4] / 7, (0, POWERS - 2))
    new_gap = gap + drawn * (smile - gap) - shut * gap
    new_upper = seam + drawn * (plain - seam) - UPPER_SHARE * new_gap
    new_upper = new_upper + F.pad(CURL * more * (1 - drawn), (0, POWERS - 1))
    is_open = ramp(gap[:, :1], 0.05, 0.1)
    shadow = F.pad(
        (SEAM + F.relu(gap[:, :1]) / 5) * (ramp(drawn, 0, 0.3) + shut * is_open / 3),
        (0, POWERS - 1),
    )
    marks = ramp(drawn, 0, 0.1), ramp(shut, 0.7, 1) * is_open
    edges = upper - shadow, lower + shadow, new_upper, new_upper + new_gap
    return Parting(*edges, *(mark[..., None, None] for mark in marks))
