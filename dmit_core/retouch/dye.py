"""Dyes a head's own hair, by a gain and an offset on its pixels, so that every strand stays."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.faces import FACE_GROUPS, View, parts
from dmit_core.retouch.maps import (
    LIGHT_TERMS,
    Retouch,
    box_blur,
    brightness,
    enlarge,
    mean_under,
    positions,
    ramp,
    skin_light,
)

HEAD = View(0.5 - 80 / 112, -16 / 112, 112, 160, 192)
COLOURS = len(FACE_GROUPS["hair"])
BLACK = 0.06  # added before a logarithm, which would otherwise stretch the noise in shadows
MOST_CONTRAST = 1.25  # that the strands' own is scaled by
ROOTS = 0.75  # how much of the bleach is held back at the hairline
SHEEN, BRIGHTENING = 0.6, 0.1  # hair that was dark looks muddy in the real mean
MOST_GAIN, USUAL_STYLE, GROWTH_STEPS = 3.5, 1.5, 14
UNLIT = -0.02, 0.05  # the brightness at which hair begins to take dye, and takes all of it
HAIR, SKIN = parts("hair")[0], parts("skin")[0]


def shade_of(picture: Tensor, hair: Tensor) -> tuple[Tensor, Tensor]:
    """Of the hair's logarithm: the mean in RGB, and the spread of its brightness."""
    light = (brightness(picture) + BLACK).log()
    spread = mean_under((light - mean_under(light, hair)).square(), hair)
    return mean_under((picture + BLACK).log(), hair), (spread + 1e-3).sqrt()


class Dye(nn.Module):
    """Its buffers describe real hair of each colour."""

    def __init__(self) -> None:
        super().__init__()
        # From the light on the face, and from the style's first three numbers, to the mean shade.
        self.lighting = nn.Buffer(torch.zeros(COLOURS, LIGHT_TERMS + 3, 3))
        self.spread = nn.Buffer(torch.ones(COLOURS, 1))
        self.sheen = nn.Buffer(torch.zeros(COLOURS, 3))  # how the hue changes toward the highlights

    def forward(self, picture: Tensor, logits: Tensor, amounts: Tensor, style: Tensor) -> Retouch:
        """`logits` are the parser's, at half the picture's size."""
        small, chances = F.avg_pool2d(picture, 2), logits.softmax(1)
        hair = _attached(chances[:, HAIR : HAIR + 1])
        inner = ramp(hair, 0.7, 0.98)
        alpha, colour, nearby = _matte(picture, small, hair, inner)

        amount = amounts.sum(1, keepdim=True)
        shares = amounts / (amount + 1e-6)
        light = skin_light(small, chances[:, SKIN : SKIN + 1])
        code = torch.cat([light, style[:, :3].clamp(-USUAL_STYLE, USUAL_STYLE)], dim=1)
        lighting = (shares @ self.lighting.flatten(1)).view(-1, *self.lighting.shape[1:])
        wanted = (code[..., None] * lighting).sum(1)[..., None, None]
        shade, spread = shade_of(picture, enlarge(inner, 2))
        contrast = ((shares @ self.spread)[..., None, None] / spread).clamp(max=MOST_CONTRAST)
        # Bleach flattens the shadows, but a dark dye leaves the shine.
        bleach = ramp(brightness(wanted - shade), 0, 0.8)
        contrast = contrast.maximum(0.95 - 0.2 * bleach)
        wanted = wanted + BRIGHTENING * bleach

        before = brightness(colour).clamp(min=0) + BLACK
        relative = contrast * (before.log() - brightness(shade))
        # At the hair's edge, what is bright is more likely the skin or backdrop than a highlight.
        inward = enlarge(ramp(box_blur(inner, 5), 0.7, 1), 2)
        relative = relative - bleach * (1 - inward) * F.relu(relative)
        dyed = (wanted + relative * (1 + SHEEN * (shares @ self.sheen)[..., None, None])).exp()
        # Highlights approach white. A CPU takes squares and roots far faster than other powers.
        softened = dyed / (1 + (dyed / (1 + BLACK)).square().square()).sqrt().sqrt()
        gain = contrast * brightness(softened) / before
        # A few stray cells are no head of hair.
        is_head = ramp(inner.mean((2, 3), keepdim=True), 0.002, 0.008)
        alpha = alpha * amount[..., None, None] * is_head
        # A shadow that holds no strands would become a flat patch.
        alpha = alpha * ramp(brightness(nearby), *UNLIT)
        # Bleach leaves dark roots beside the face, where it would otherwise make a blurred band.
        beside = enlarge(box_blur(box_blur(chances[:, SKIN : SKIN + 1], 3), 3), 2)
        roots = bleach * ramp(beside, 0, 0.4)
        alpha = alpha * (1 - ROOTS * roots)
        tint = alpha * (softened - BLACK - colour)
        slope = _slope(picture, tint, alpha * (gain - 1)).clamp(max=MOST_GAIN - 1.0)
        return Retouch(tint, -slope.maximum(0.65 * ramp(roots, 0, 0.15) - 0.75))


def _attached(hair: Tensor) -> Tensor:
    """Only the hair that can be reached from this head's scalp: not a neighbour's, or a fur's."""
    cells = F.avg_pool2d(hair, 2)
    x, y = (p * (4 / HEAD.scale) for p in positions(cells))
    head = ((x + HEAD.left - 0.5) / 0.36).square() + ((y + HEAD.top - 0.58) / 0.55).square()
    path = ramp(cells, 0.15, 0.5)
    reached = path * (head < 1)
    for _ in range(GROWTH_STEPS):
        reached = torch.minimum(F.max_pool2d(reached, 5, 1, 2), path)
    x, y = positions(hair)
    height, width = hair.shape[2:]
    edge = ramp(torch.minimum(x, width - x), 0, 5) * ramp(torch.minimum(3 * y, height - y), 0, 10)
    return hair * enlarge(F.max_pool2d(reached, 3, 1, 1), 2) * edge


def _matte(picture: Tensor, small: Tensor, hair: Tensor, inner: Tensor) -> tuple[Tensor, ...]:
    """The share of hair in each pixel, that hair's own colour, and that of the hair around it.

    The parser's outline is coarse. Near it, a pixel's colour says where it lies between the hair
    and what is beside the hair.
    """

    def nearby(weights: Tensor) -> Tensor:
        sums = box_blur(box_blur(torch.cat([small * weights, weights], dim=1), 5), 5)
        return (sums[:, :3] + 1e-3 * mean_under(small, weights)) / (sums[:, 3:] + 1e-3)

    front, back = nearby(inner), nearby(ramp(hair, 0.25, 0.03))
    hair, front, back = enlarge(torch.cat([hair, front, back], dim=1), 2).split([1, 3, 3], dim=1)
    apart = front - back
    distance = apart.square().sum(1, keepdim=True)
    by_colour = ((picture - back) * apart).sum(1, keepdim=True) / (distance + 1e-4)
    trust = distance / (distance + 0.03)
    by_colour = torch.maximum(
        ramp(by_colour, 0.12, 0.92) * ramp(hair, 0.3, 0.8), ramp(hair, 0.88, 0.99)
    )
    by_parser = ramp(hair, 0.7, 0.98)
    alpha = by_parser + trust * (by_colour - by_parser)
    return alpha, front + alpha * (picture - back - alpha * apart), front


def _slope(picture: Tensor, tint: Tensor, usual: Tensor) -> Tensor:
    """How the tint follows the picture's brightness, as in a guided filter.

    Carried to a larger picture, that puts the dye's edge on the hair's own.
    """
    light, change = brightness(picture), brightness(tint)
    sums = box_blur(torch.cat([light, change, light * light, light * change], dim=1), 3)
    light, change, squares, products = sums.split(1, dim=1)
    return (products - light * change + 3e-4 * usual) / (F.relu(squares - light * light) + 3e-4)
