"""Draws what was painted in a mouth again, at the scale of a large picture."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.faces import View
from dmit_core.retouch.lips import LOWER_FACE
from dmit_core.retouch.maps import Retouch, box_blur, enlarge, ramp
from dmit_core.retouch.teeth import Teeth
from dmit_core.retouch.unet import UNet, layer

ROWS, COLUMNS = slice(56, 104), slice(32, 128)  # of the lower face's view
MOUTH = View(
    LOWER_FACE.left + COLUMNS.start / LOWER_FACE.scale,
    LOWER_FACE.top + ROWS.start / LOWER_FACE.scale,
    2 * LOWER_FACE.scale,
    192,
    96,
)
REACH = 4.0  # how far onto the lips it may draw, in the pixels of the lower face's view
MOST_SHADE = 0.3  # as a logarithm. With more, it draws gaps between the teeth


class Detail(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        encoders = [
            nn.Sequential(layer(7, 20, 2, norm=False), layer(20, 20, norm=False)),
            nn.Sequential(layer(20, 32, 2, norm=False), layer(32, 32, norm=False)),
            nn.Sequential(layer(32, 48, 2, norm=False), layer(48, 48, norm=False)),
        ]
        self.trunk = UNet(encoders, (20, 32, 48), norm=False)
        self.head = nn.Sequential(layer(20, 16, norm=False), nn.Conv2d(16, 4, 1))
        for weights in self.head[1].parameters():
            nn.init.zeros_(weights)

    def forward(self, picture: Tensor, guide: Tensor, teeth: Teeth) -> Retouch:
        """`guide` is the expression network's, which has already edited the picture."""
        u, depth, inside, painted, shut = enlarge(guide[:, :, ROWS, COLUMNS], 2).split(1, dim=1)
        texture, core = teeth(u, depth), ramp(inside, 0.6, 1.2)
        sums = F.avg_pool2d(torch.cat([picture * core, texture * core], dim=1), 4)
        seen, expected = (box_blur(sums, 5) + 0.1 * sums.mean((2, 3), keepdim=True)).chunk(2, 1)
        light = enlarge(seen / (expected + 1e-5), 4)
        sharp = picture + painted * ramp(inside, 0.2, 0.8) * (light * texture - picture)

        places = [u.abs().clamp(max=1.5), 2 * depth.clamp(-1, 1), (inside / 2).tanh(), 2 * shut]
        features = self.trunk(torch.cat([4 * sharp - 2, *places], dim=1))
        # It scales the detail that is there. Drawing each pixel itself, it would add a pattern.
        shade, contrast = enlarge(self.head(features), 2).split(3, dim=1)
        shade = (shade + 4 * shade.mean(1, keepdim=True)) / 2
        drawn = (sharp + 0.05) * (MOST_SHADE * (shade / MOST_SHADE).tanh()).exp() - 0.05
        drawn = drawn + 2 * (2 * contrast).tanh() * (drawn - box_blur(drawn, 3))
        window = (painted + shut) * ramp(inside, -REACH, -1)
        return Retouch(window * (drawn - picture))
