"""The retouching networks together, and which of a face model's domains each one serves."""

import torch
from torch import Tensor, nn

from dmit_core.faces import BARE_FACE, FACE_DOMAINS, FACE_GROUPS, PARTS, SMILE, parts
from dmit_core.retouch.detail import Detail
from dmit_core.retouch.dye import Dye
from dmit_core.retouch.expression import Expression
from dmit_core.retouch.maps import Retouch, box_blur, enlarge, ramp
from dmit_core.retouch.parser import Parser

(EYES,) = parts("eyes")
# Where the generator may edit, for each of the domains that are left to it.
BOUNDS = dict.fromkeys([*FACE_GROUPS["gender"], *FACE_GROUPS["age"]], BARE_FACE) | dict.fromkeys(
    FACE_GROUPS["fringe"], parts("skin", "brows", "eyes", "hair")
)


def columns(group: str) -> slice:
    first = FACE_DOMAINS.index(FACE_GROUPS[group][0])
    return slice(first, first + len(FACE_GROUPS[group]))


class Retoucher(nn.Module):
    """Pictures are NCHW RGB in 0..1. `amounts` says how much of each domain is to be added."""

    def __init__(self) -> None:
        super().__init__()
        self.parser, self.dye = Parser(), Dye()
        self.expression, self.detail = Expression(), Detail()
        allowed = [[p in BOUNDS.get(d, ()) for p in range(len(PARTS))] for d in FACE_DOMAINS]
        self.allowed = nn.Buffer(torch.tensor(allowed).float(), persistent=False)
        self.emphasis = nn.Buffer(torch.ones(len(FACE_DOMAINS)))

    def bound(self, crop: Tensor, amounts: Tensor) -> Tensor:
        """(N, 1, H, W): how much of the generator's edit is kept."""
        allowed = ((amounts.abs() > 0).float() @ self.allowed).clamp(max=1)[..., None, None]
        chances = self.parser(2 * crop - 1).softmax(1)
        inside = box_blur((chances * allowed).sum(1, keepdim=True), 3)
        # It would repaint an iris with four pixels.
        return enlarge(ramp(inside, 0.6, 0.98) * ramp(chances[:, EYES : EYES + 1], 0.75, 0.3), 2)

    def dye_hair(self, head: Tensor, amounts: Tensor, style: Tensor) -> Retouch:
        logits = self.parser(2 * head - 1)
        return self.dye(head, logits, (amounts * self.emphasis)[:, columns("hair")], style)

    def express(self, face: Tensor, amounts: Tensor, present: Tensor, still: Tensor) -> Retouch:
        smiling = present[:, SMILE : SMILE + 1]
        return self.expression(
            face, (amounts * self.emphasis)[:, columns("expression")], smiling, still
        )

    def refine(self, mouth: Tensor, guide: Tensor) -> Retouch:
        return self.detail(mouth, guide, self.expression.teeth)
