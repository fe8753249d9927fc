"""Adds or removes a smile by moving and shading the face's own pixels. It paints only the teeth.

Most of that is the mean change between real faces at rest and smiling, carried onto the traced
mouth. A small network then fits it to the face.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.retouch.fitter import Fitter
from dmit_core.retouch.lips import Heatmaps, LipTracer
from dmit_core.retouch.maps import (
    Retouch,
    box_blur,
    enlarge,
    mean_under,
    positions,
    ramp,
    skin_light,
    warp,
)
from dmit_core.retouch.mean_smile import MeanSmile
from dmit_core.retouch.mouth import FITTING, PLACES, UNIT, Mouth, read_mouth, read_nose
from dmit_core.retouch.parting import part_lips, shows_teeth
from dmit_core.retouch.teeth import Teeth


class Tracing(NamedTuple):
    """What both kinds of edit start from. The maps have half the picture's size."""

    mouth: Mouth
    nose: tuple[Tensor, Tensor]
    bare: Tensor
    lips: Tensor
    free: Tensor  # 0 on the outline of the face, and on whatever is in front of the face
    amounts: Tensor  # those that the face has room for
    parting: Tensor  # those by which its lips may part and shut


class Expression(nn.Module):
    """`amounts` is (N, 2): of a smile to add, and to remove. `smiling` is the chance that the face
    smiles.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tracer, self.fitter = LipTracer(), Fitter()
        self.mean, self.teeth = MeanSmile(), Teeth()
        self.places, self.fitting = nn.Buffer(PLACES.clone()), nn.Buffer(FITTING.clone())

    def forward(self, picture: Tensor, amounts: Tensor, smiling: Tensor) -> Retouch:
        mouth, nose, bare, lips, free, amounts, parting = self._trace(picture, amounts, smiling)
        (more, less), free = amounts.split(1, dim=1), enlarge(free, 2)
        small, (u, v) = F.avg_pool2d(picture, 2), mouth.frame(*positions(picture))
        motion, shade, folds = self.mean(mouth, nose, u, v, amounts, still=True)
        seen = torch.cat([picture, enlarge(bare * (1 - lips), 2)], dim=1)
        moved, skin = warp(seen, mouth.offset(*motion.split(1, dim=1))).split(3, dim=1)
        shade = shade + folds * _unfolding(moved, skin, 4)
        places, shares = torch.cat([u, v], dim=1) + motion, amounts / (more + less + 1e-6)
        correction, fitted = self.fitter(moved * shade.exp(), places, shares)
        move, scale, added = correction.split([2, 1, 3], dim=1)
        amount = (more + less).clamp(max=1)[..., None, None]
        across, down = (motion + amount * move).split(1, dim=1)
        gain = (free * ((1 + scale) * shade + amount * added)).exp()

        own = shows_teeth(picture, mouth, u, v, enlarge(lips, 2), smiling)
        parted = part_lips(mouth, self.mean.opening, parting, own, more)
        further, depth, inside = parted.apply(u + across, v + down)
        flow = free * mouth.offset(across, down + further)
        warped, shown = warp(torch.cat([picture, enlarge(bare, 2)], 1), flow).split(3, dim=1)

        inside, painted = UNIT * inside, parted.painted * ramp(shown, 0.3, 0.7)
        cover, line = painted * ramp(inside, -0.4, 0.8), parted.shut * ramp(inside, -1.5, -0.7)
        teeth = self.teeth(u + across, depth, soft=True)
        teeth = teeth * self.teeth.colour(skin_light(small, bare))
        seam = 0.55 * mean_under(small, lips) ** 1.3
        kept = gain * (1 - cover) * (1 - line)
        tint = (kept - 1) * warped + cover * teeth + gain * line * seam
        guide = torch.cat([u + across, depth, inside, painted, parted.shut + 0 * u], dim=1)
        return Retouch(_up_to_white(tint, warped), 1 - kept[:, 1:2], flow, guide, fitted)

    def in_clip(self, picture: Tensor, amounts: Tensor, smiling: Tensor) -> Retouch:
        """The mean smile alone. The lips part only as the person parts them, so that speech stays
        speech. Nothing in it is sharp, so it is worked out at half the size.
        """
        mouth, nose, bare, lips, free, amounts, _ = self._trace(picture, amounts, smiling)
        more, (u, v) = amounts[:, :1], mouth.frame(*(2 * p for p in positions(bare)))
        motion, shade, folds = self.mean(mouth, nose, u, v, amounts, still=False)
        across, down = motion.split(1, dim=1)
        curled = part_lips(mouth, self.mean.opening, 0 * amounts, 0 * more, more)
        flow = free * mouth.offset(across, down + curled.apply(u + across, v + down)[0])
        seen = torch.cat([F.avg_pool2d(picture, 2), bare * (1 - lips)], dim=1)
        moved, skin = warp(seen, flow / 2).split(3, dim=1)
        change = enlarge((free * (shade + folds * _unfolding(moved, skin, 2))).exp() - 1, 2)
        flow = enlarge(flow, 2)
        warped = warp(picture, flow)
        return Retouch(_up_to_white(change * warped, warped), -change[:, 1:2], flow)

    def _trace(self, picture: Tensor, amounts: Tensor, smiling: Tensor) -> Tracing:
        maps = self.tracer(2 * picture - 1)
        mouth, bare = read_mouth(maps, self.places, self.fitting), maps.bare.sigmoid()
        u, v = mouth.frame(*(2 * p for p in positions(bare)))
        near = F.relu(1 - (u / 1.2).square() - (v / 0.6).square())
        room, nose = _room(smiling), read_nose(maps, mouth)
        is_seen, is_clear = _visibility(maps, near, nose)
        free = ramp(box_blur(box_blur(bare, 5), 5) + near, 0.45, 0.95)
        # A smile is removed by pulling the cheeks in, which must not bring the backdrop with them.
        inland = ramp(box_blur(box_blur(free, 5), 5), 0.5, 1)
        free = free.lerp(inland, amounts[:, 1:, None, None].clamp(max=1))
        parting = amounts * is_seen * is_clear * ramp(room, 0, 0.6)
        amounts = amounts * is_seen * room
        return Tracing(mouth, nose, bare, maps.lips.sigmoid(), free, amounts, parting)


def _up_to_white(tint: Tensor, picture: Tensor) -> Tensor:
    """In an HDR picture, more would glow."""
    return torch.minimum(tint, 1 - picture)


def _unfolding(picture: Tensor, skin: Tensor, cell: int) -> Tensor:
    """The logarithm of the gain that would even out the skin's creases."""
    picture = picture + 0.04
    sums = box_blur(box_blur(F.avg_pool2d(torch.cat([picture * skin, skin], dim=1), cell), 3), 3)
    around = enlarge(sums[:, :3] / (sums[:, 3:] + 1e-3), cell)
    logs = 2 * (around - picture) / (around + picture)  # near enough, and much faster
    return ramp(skin, 0.6, 1) * logs.clamp(-0.1, 0.5)


def _room(smiling: Tensor) -> Tensor:
    """(N, 2): how much of a whole smile can be added to each face, and taken from it."""
    odds = ((smiling + 1e-4) / (1 - smiling + 1e-4)).log()
    return torch.cat([ramp(odds, 4.0, 0.0), ramp(odds, -3.0, 0.5)], dim=1)


def _visibility(maps: Heatmaps, near: Tensor, nose: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Each is (N, 1). The first is 0 where something covers the mouth. The second is 0 where the
    mouth cannot be given teeth, because it is partly covered or is seen from the side.
    """
    area = maps.lips.sigmoid().sum((2, 3)) * 4 / UNIT**2
    bare = mean_under(maps.bare.sigmoid(), near).flatten(1)
    turn, level = (place.flatten(1) for place in nose)
    is_seen = ramp(bare, 0.76, 0.88) * ramp(area, 0.08, 0.16) * ramp(level, -0.1, -0.25)
    return is_seen, ramp(bare, 0.88, 0.94) * ramp(turn.abs(), 0.65, 0.5)
