"""The mean change between real faces at rest and smiling, carried onto a traced mouth."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.retouch.maps import look_up, ramp
from dmit_core.retouch.mouth import CREASE, POWERS, Mouth
from dmit_core.retouch.parting import UPPER_SHARE

CELLS, REACH = 128, 3.6  # the maps span this far each way from the mouth's centre
# How much of the real widening and lift is made, to add a smile and to remove one. Lips that are
# stretched as far as real ones look pulled, since real ones also turn away around the teeth.
SHARES = (0.62, 1.3), (0.85, 1.0)
EVENING = 0.75  # how much of a mouth's own width and curl a new expression evens out
CLIP_SHADING = 0.75  # a smile whose lips do not part has shallower folds
CORNER = 0.27  # how far the corner of a real smile moves, outward and up
NOSE = 0.52  # how far the base of the nose is above the corners of a smile
FOLDS_WIDTH = 1.13  # the folds keep to the nose, however far the corners move


def proportions(mouth: Mouth) -> Tensor:
    """(N, 2): half its width in pixels, and how far its middle hangs below its corners."""
    curl = mouth.edges[:, 1, :1].lerp(mouth.edges[:, 2, :1], UPPER_SHARE)
    return torch.cat([mouth.half_width.flatten(1), curl], dim=1)


class MeanSmile(nn.Module):
    """Of each pair, the first adds a smile and the second removes one."""

    def __init__(self) -> None:
        super().__init__()
        # In the frame of the mouth that is edited: where each pixel comes from.
        self.motion = nn.Buffer(torch.zeros(2, 2, CELLS, CELLS))
        # In the frame of the smiling mouth: the logarithm of a gain in RGB, and where folds lie.
        self.shading = nn.Buffer(torch.zeros(2, 4, CELLS, CELLS))
        self.proportions = nn.Buffer(torch.tensor([[23.0, 0.0], [29.0, 0.2]]))  # before the edit
        self.opening = nn.Buffer(torch.zeros(POWERS))  # between the lips of a smile
        self.shares = nn.Buffer(torch.tensor(SHARES))
        self.lips_alone = nn.Buffer(torch.tensor([1 / CREASE, 1.0]))

    def forward(
        self,
        mouth: Mouth,
        nose: tuple[Tensor, Tensor],
        u: Tensor,
        v: Tensor,
        amounts: Tensor,
        *,
        still: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """At each `u` and `v`: the motion, the shading, and how far folds are to be evened out."""
        short = self.proportions - (proportions(mouth) * self.lips_alone)[:, None]
        short = short / (self.proportions.flip(0) - self.proportions)
        # Evening out the width of a mouth in a clip would keep it from pursing.
        short = short if still else F.pad(short[..., 1:], (1, 0))
        scales = (self.shares + EVENING * short).clamp(0.15, 1.5)
        scales = (amounts[..., None] * scales)[..., None, None]
        motion = look_up((scales * self.motion).sum(1), u / REACH, v / REACH)

        outward, up = (CORNER * scales[:, 0]).split(1, dim=1)
        added = ramp(amounts[:, :1, None, None], 0, 1)
        v = v + up
        v = v + v.clamp(max=0) * (NOSE / (-up - nose[1]).clamp(0.3, 1.0) - 1) / 2
        folds = 1 + added * (FOLDS_WIDTH - 1)
        width = folds + (1 + outward - folds) * ramp(v, -1, 0)
        u = (u - nose[0] * (-v / 0.6).clamp(-0.3, 1.0)) / width  # a turned head shears them
        amounts = amounts if still else CLIP_SHADING * amounts
        shading = (amounts @ self.shading.flatten(1)).view(-1, *self.shading.shape[1:])
        shade, unfolding = look_up(shading, u / REACH, v / REACH).split(3, dim=1)
        return motion, shade, unfolding
