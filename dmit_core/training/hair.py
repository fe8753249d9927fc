"""Finds hair, with no masks to learn from, and paints it in the shade that a style asks for.

A critic alone is content with a patch on the crown. These paintings are rough, but not wrong in
the same places, so the generator learns what they agree on.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.faces import FACE_DOMAINS, FACE_GROUPS
from dmit_core.training.backbone import WIDTHS
from dmit_core.training.batches import Batch
from dmit_core.training.colour_code import ColourCode, mean_colour, tint
from dmit_core.training.critics import Terms

# Where an aligned face usually has hair: "h" all and "w" women. Where not: "-" all and "m" men.
LEFT_HALF = """
---m....
--m.....
-mm...hh
-mm..hhh
-mm.hh..
-mm.w...
-mmww..-
-mmw.m--
-mmw.m--
mmmwm---
mmmwm---
mmmmmm--
mmmmmm--
mmmmmm--
mmmmmm--
mmmmmm--
"""
CELLS = 16
MALE = FACE_DOMAINS.index("male")
COLOURS = FACE_GROUPS["hair"]
HAIR = slice(FACE_DOMAINS.index(COLOURS[0]), FACE_DOMAINS.index(COLOURS[-1]) + 1)
SAME_COLOUR = 0.04
TINT = 3  # shades of hair differ little in it, so it counts for more than brightness


def _cells(*marks: str) -> Tensor:
    """(2, 1, CELLS, CELLS): for women and for men, 1 where the map has one of their marks."""
    rows = [row + row[::-1] for row in LEFT_HALF.split()]
    return torch.tensor([[[[float(c in own) for c in row] for row in rows]] for own in marks])


class HairFinder(nn.Module):
    """Learns the texture of hair from where it usually is, and so finds it elsewhere too."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Conv2d(sum(WIDTHS[:2]), 32, 1), nn.ReLU(), nn.Conv2d(32, 1, 1))
        self.hair, self.other = nn.Buffer(_cells("hw", "h")), nn.Buffer(_cells("-", "-m"))

    def forward(self, levels: list[Tensor]) -> Tensor:
        cells = [F.adaptive_avg_pool2d(level, CELLS) for level in levels[1:3]]
        return self.head(torch.cat(cells, dim=1)).float()

    def loss(self, levels: list[Tensor], male: Tensor) -> Tensor:
        logits, rows = self(levels), male.long()
        misses = 2 * self.hair[rows] * F.softplus(-logits) + self.other[rows] * F.softplus(logits)
        return misses.mean()

    @torch.no_grad()
    def mask(self, levels: list[Tensor]) -> Tensor:
        """The cells are coarse, so pixels of one colour share their verdicts."""
        cells, picture = self(levels).sigmoid(), F.avg_pool2d(levels[0], 2)
        with torch.autocast("cuda" if picture.is_cuda else "cpu", enabled=False):
            samples = F.interpolate(picture, CELLS)
            ours, theirs = _colours(picture), _colours(samples).mT
            near = (ours.square().sum(2, True) + theirs.square().sum(1, True)) - 2 * ours @ theirs
            alike = near.mul_(-0.5 / SAME_COLOUR**2).clamp_(min=-20).exp_()
            votes = (alike @ cells.square().flatten(2).mT + 0.01) / (alike.sum(2, True) + 0.1)
        by_texture = F.interpolate(cells, picture.shape[2:], mode="bilinear")
        return (
            1.2 * by_texture.logit(0.05) + 2 * votes.view_as(by_texture).logit(0.02) + 1
        ).sigmoid()


class HairShade(nn.Module):
    """The style is where a face's hair lies among the shades of its domain."""

    def __init__(self) -> None:
        super().__init__()
        self.finder, self.code = HairFinder(), ColourCode(len(COLOURS) + 1)

    def forward(
        self, batch: Batch, levels: list[Tensor], own: Tensor, fake: Tensor, style: Tensor
    ) -> Terms:
        """`levels` and `own` are the source's features and style; `style` is the translation's."""
        mask, before = self.finder.mask(levels), _light(batch.source)
        colour = mean_colour(before, mask)
        style_colour = self.code(own, colour, _kinds(batch.present))
        wanted = self.code.colour(style, _kinds(batch.target)).clamp(0.03, 0.95)
        changed = batch.target != batch.present
        dyed = changed[:, HAIR].any(dim=1)
        errors = shade_errors(fake, before ** (wanted.log() / colour.log()), mask)
        # Most blond women wear their hair down, so a critic would have it painted on the wall.
        spill = (1 - mask) ** 4 * F.avg_pool2d(_seen(fake - batch.source), 2)
        dyed_alone = dyed & (changed.sum(1) == changed[:, HAIR].sum(1))
        return {
            "hair_spill": (dyed_alone * spill.mean((1, 2, 3))).mean(),
            "hair_finder": self.finder.loss(levels, batch.present[:, MALE]),
            "style_colour": style_colour,
            "hair_shade": (dyed * errors).mean(),
        }


def shade_errors(fake: Tensor, painted: Tensor, mask: Tensor) -> Tensor:
    """For each face, at a coarse scale: the texture is the critic's to judge."""
    miss = F.avg_pool2d(mask * (F.avg_pool2d(fake, 2) - (2 * painted - 1)), 2)
    return _seen(miss).mean((1, 2, 3))


def _seen(difference: Tensor) -> Tensor:
    return difference.abs() + TINT * tint(difference).abs()


def _kinds(domain: Tensor) -> Tensor:
    """The last is for hair that is labelled with no colour."""
    named = domain[:, HAIR]
    kinds = torch.cat([named, 1 - named.amax(1, keepdim=True)], dim=1)
    return kinds / kinds.sum(1, keepdim=True)


def _light(picture: Tensor) -> Tensor:
    return (F.avg_pool2d(picture, 2) / 2 + 0.5).clamp(0.02, 0.98)


def _colours(picture: Tensor) -> Tensor:
    roots = (picture.flatten(2).mT / 2 + 0.52).sqrt()
    brightness = roots.mean(2, keepdim=True)
    return torch.cat([brightness, TINT * (roots - brightness)], dim=2)
