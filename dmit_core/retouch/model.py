"""The retouching networks together, and which of a face model's domains each one serves."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.faces import FACE_DOMAINS, FACE_GROUPS, LIPS, PARTS, SMILE, parts
from dmit_core.retouch.detail import Detail
from dmit_core.retouch.dye import Dye
from dmit_core.retouch.expression import Expression
from dmit_core.retouch.maps import Retouch, box_blur, enlarge, ramp
from dmit_core.retouch.parser import Parser

FACE = [*parts("skin", "nose", "brows", "eyes"), *LIPS]
# Where the generator may edit, for each of the domains that are left to it.
BOUNDS = dict.fromkeys([*FACE_GROUPS["gender"], *FACE_GROUPS["age"]], FACE) | dict.fromkeys(
    FACE_GROUPS["fringe"], parts("skin", "brows", "hair")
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

    def bound(self, crop: Tensor, amounts: Tensor) -> Tensor:
        """(N, 1, H, W): how much of the generator's edit is kept."""
        allowed = ((amounts.abs() > 0).float() @ self.allowed).clamp(max=1)[..., None, None]
        inside = (self.parser(2 * crop - 1).softmax(1) * allowed).sum(1, keepdim=True)
        return enlarge(ramp(box_blur(inside, 3), 0.55, 0.98), 2)

    def dye_hair(self, head: Tensor, amounts: Tensor, style: Tensor) -> Retouch:
        logits = self.parser(2 * F.avg_pool2d(head, 2) - 1)
        return self.dye(head, logits, amounts[:, columns("hair")], style)

    def express(self, face: Tensor, amounts: Tensor, present: Tensor, still: Tensor) -> Retouch:
        smiling = present[:, SMILE : SMILE + 1]
        return self.expression(face, amounts[:, columns("expression")], smiling, still)

    def refine(self, mouth: Tensor, guide: Tensor) -> Retouch:
        return self.detail(mouth, guide, self.expression.teeth)
