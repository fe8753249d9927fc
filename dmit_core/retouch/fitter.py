"""The network that fits the mean smile to one face."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.retouch.maps import box_blur, brightness, enlarge, positions, ramp
from dmit_core.retouch.unet import UNet, layer

ROWS, COLUMNS = slice(32, 128), slice(24, 136)  # of the lower face's view, that it sees
MOST_MOVE, MOST_SHADE = 0.12, 0.7  # in the mouth's frame, and as a logarithm
REDDENING = 0.2, -0.1, -0.15  # it brightens and reddens, and leaves no other stain
SHADOW = 0.8, 1.1, 1.15  # skin in shadow is redder
# The ellipse that runs from the nose around the corners of the mouth: its level and half axes.
FOLD = 0.2, 1.24, 1.45
FOLD_EDGE, FOLD_FADE, DEEPEST_FOLD = 0.04, 0.2, 0.7  # toward the lips, and over the cheek


class Fitter(nn.Module):
    """It predicts smooth maps only. Drawing each pixel itself, it would add a pattern."""

    def __init__(self) -> None:
        super().__init__()
        encoders = [
            layer(7, 16, 2, norm=False),
            nn.Sequential(layer(16, 32, 2, norm=False), layer(32, 32, norm=False)),
            nn.Sequential(layer(32, 64, 2, norm=False), layer(64, 64, norm=False)),
            nn.Sequential(layer(64, 96, 2, norm=False), layer(96, 96, norm=False)),
        ]
        self.trunk = UNet(encoders, (16, 32, 64, 96), norm=False)
        for weights in self.trunk.parameters():
            if weights.ndim > 1:
                nn.init.kaiming_normal_(weights, nonlinearity="linear")
        self.broad, self.shade = nn.Conv2d(16, 6, 1), nn.Conv2d(16, 2, 3, 1, 1)
        for weights in (*self.broad.parameters(), *self.shade.parameters()):
            nn.init.zeros_(weights)
        self.reddening = nn.Buffer(torch.tensor(REDDENING)[:, None, None])
        self.shadow = nn.Buffer(DEEPEST_FOLD * torch.tensor(SHADOW)[:, None, None])

    def forward(self, picture: Tensor, places: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        """For a face with the mean's motion and shading. `places` holds the `u` and `v` that each
        pixel came from.

        The first result is a further motion, the share by which the mean's shading grows, and
        further shading in RGB. The second is the maps that those are made from.
        """
        right, below = picture.shape[3] - COLUMNS.stop, picture.shape[2] - ROWS.stop
        picture, (u, v) = picture[:, :, ROWS, COLUMNS], places[:, :, ROWS, COLUMNS].split(1, dim=1)
        seen = torch.cat([4 * picture - 2, u.abs() - 1, v, asked[..., None, None] + 0 * u], dim=1)
        features = self.trunk(seen)
        broad = box_blur(box_blur(self.broad(features).float(), 3), 5)
        maps = torch.cat([broad, box_blur(self.shade(features).float(), 3)], dim=1).tanh()
        (x, y), (height, width) = positions(maps), maps.shape[2:]
        edge = ramp(torch.minimum(x, width - x), 1, 6) * ramp(torch.minimum(y, height - y), 1, 5)
        across, down, scale, contrast, shift, depth, light, red = enlarge(maps * edge, 2).split(
            1, 1
        )

        shade = MOST_SHADE * (light + red * self.reddening) + contrast * _relief(picture)
        shade = shade - asked[:, :1, None, None] * _fold(u, v, shift, depth) * self.shadow
        moves = MOST_MOVE * across * u.clamp(-1, 1), MOST_MOVE * down
        correction = torch.cat([*moves, scale, shade], dim=1)
        return F.pad(correction, (COLUMNS.start, right, ROWS.start, below)), maps


def _relief(picture: Tensor) -> Tensor:
    """The face's own creases, without its pores and stubble."""
    light = F.avg_pool2d((brightness(picture) + 0.05).log(), 2)
    return enlarge(light - box_blur(box_blur(light, 3), 3), 2).clamp(-0.25, 0.15)


def _fold(u: Tensor, v: Tensor, shift: Tensor, depth: Tensor) -> Tensor:
    """The cheek's shadow, which ends in a line that is sharper than any of the maps."""
    level, half_width, half_height = FOLD
    radius = ((u / half_width).square() + ((v - level) / half_height).square() + 1e-4).sqrt()
    outside = radius - 1 - 0.3 * shift
    profile = ramp(outside, -FOLD_EDGE, FOLD_EDGE / 2) * ramp(outside, FOLD_FADE, 0).square()
    return profile * (4 * depth - 1.5).sigmoid() * ramp(u.abs(), 0.65, 0.9) * ramp(v, 0.9, 0.2)
