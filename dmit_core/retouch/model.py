"""The retouching networks together, and which of a face model's domains each one serves."""

import torch
from torch import Tensor, nn

from dmit_core.faces import BARE_FACE, FACE_DOMAINS, FACE_GROUPS, PARTS, SMILE, parts
from dmit_core.retouch.detail import Detail
from dmit_core.retouch.dye import Dye
from dmit_core.retouch.expression import Expression
from dmit_core.retouch.maps import Retouch, box_blur, enlarge, positions, ramp
from dmit_core.retouch.parser import Parser

# The generator would repaint an iris with four pixels, and smear lipstick past the lips.
DELICATE = parts("eyes", "mouth", "upper-lip", "lower-lip")
# Where the generator may edit, for each group that is left to it: on which parts, and between which
# heights in the crop.
BOUNDS = {
    "gender": (BARE_FACE, 0.38, 1.0),
    "age": (BARE_FACE, 0.0, 1.0),
    "fringe": (parts("skin", "brows", "eyes", "hair"), 0.0, 0.62),
}
FADE = 0.06


def columns(group: str) -> slice:
    first = FACE_DOMAINS.index(FACE_GROUPS[group][0])
    return slice(first, first + len(FACE_GROUPS[group]))


class Retoucher(nn.Module):
    """Pictures are NCHW RGB in 0..1. `amounts` says how much of each domain is to be added."""

    def __init__(self) -> None:
        super().__init__()
        self.parser, self.dye = Parser(), Dye()
        self.expression, self.detail = Expression(), Detail()
        self.allowed = nn.Buffer(torch.zeros(len(FACE_DOMAINS), len(PARTS)), persistent=False)
        self.reaches = nn.Buffer(torch.zeros(len(FACE_DOMAINS), 2), persistent=False)  # up, down
        for group, (allowed, top, bottom) in BOUNDS.items():
            self.allowed[columns(group), list(allowed)] = 1
            self.reaches[columns(group)] = torch.tensor([1 - top, bottom])
        self.emphasis = nn.Buffer(torch.ones(len(FACE_DOMAINS)))

    def bound(self, crop: Tensor, amounts: Tensor) -> Tensor:
        """(N, 1, H, W): how much of the generator's edit is kept."""
        asked = (amounts.abs() > 0).float()
        allowed = (asked @ self.allowed).clamp(max=1)[..., None, None]
        up, down = (asked[..., None] * self.reaches).amax(1)[..., None, None].split(1, dim=1)
        chances = self.parser(2 * crop - 1).softmax(1)
        inside = (chances * allowed).sum(1, keepdim=True)
        # It would move the jaw by painting over it.
        inside = ramp(inside, 0.5, 0.9) * ramp(box_blur(box_blur(inside, 5), 5), 0.62, 0.97)
        delicate = torch.stack([chances[:, part] for part in DELICATE], dim=1).sum(1, keepdim=True)
        inside = inside * ramp(box_blur(delicate, 3), 0.7, 0.1)
        y = positions(inside)[1] / inside.shape[2]
        return enlarge(inside * ramp(torch.minimum(y - 1 + up, down - y), 0, FADE), 2)

    def dye_hair(self, head: Tensor, amounts: Tensor, style: Tensor) -> Retouch:
        logits = self.parser(2 * head - 1)
        return self.dye(head, logits, (amounts * self.emphasis)[:, columns("hair")], style)

    def express(self, face: Tensor, amounts: Tensor, present: Tensor, *, still: bool) -> Retouch:
        edit = self.expression if still else self.expression.in_clip
        asked = (amounts * self.emphasis)[:, columns("expression")]
        return edit(face, asked, present[:, SMILE : SMILE + 1])

    def refine(self, mouth: Tensor, guide: Tensor) -> Retouch:
        return self.detail(mouth, guide, self.expression.teeth)
