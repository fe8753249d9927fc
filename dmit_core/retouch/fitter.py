"""The network that fits the mean smile to one face."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.retouch.maps import box_blur, enlarge, positions, ramp
from dmit_core.retouch.unet import UNet, layer

ROWS, COLUMNS = slice(40, 120), slice(24, 136)  # of the lower face's view, that it sees
MOST_MOVE, MOST_SHADE = 0.2, 0.7  # in the mouth's frame, and as a logarithm
HUES = (1.0, 0.2), (1.0, -0.1), (1.0, -0.15)  # it brightens and reddens, and leaves no other stain


class Fitter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        encoders = [
            layer(7, 16, 2, norm=False),
            nn.Sequential(layer(16, 32, 2, norm=False), layer(32, 32, norm=False)),
            nn.Sequential(layer(32, 48, 2, norm=False), layer(48, 48, 1, 2, norm=False)),
        ]
        self.trunk = UNet(encoders, (16, 32, 48), norm=False)
        self.broad, self.shade = nn.Conv2d(16, 3, 1), nn.Conv2d(16, 2, 3, 1, 1)
        for weights in (*self.broad.parameters(), *self.shade.parameters()):
            nn.init.zeros_(weights)
        self.hues = nn.Buffer(MOST_SHADE * torch.tensor(HUES)[..., None, None])

    def forward(self, picture: Tensor, u: Tensor, v: Tensor, asked: Tensor) -> Tensor:
        """For a face with the mean's motion and shading: a further motion, the share by which that
        shading grows, and further shading in RGB.
        """
        window = torch.cat([4 * picture - 2, u.abs() - 1, v], dim=1)[:, :, ROWS, COLUMNS]
        features = self.trunk(torch.cat([window, asked[..., None, None] + 0 * window[:, :1]], 1))
        across, down, scale = box_blur(box_blur(self.broad(features), 3), 5).tanh().split(1, dim=1)
        outward = F.avg_pool2d(u[:, :, ROWS, COLUMNS], 2).clamp(-1, 1)
        shade = F.conv2d(box_blur(self.shade(features), 5).tanh(), self.hues)  # or it shows a grid
        maps = torch.cat([MOST_MOVE * across * outward, MOST_MOVE * down, scale, shade], dim=1)
        (x, y), (height, width) = positions(maps), maps.shape[2:]
        edge = ramp(torch.minimum(x, width - x), 1, 6) * ramp(torch.minimum(y, height - y), 1, 5)
        rest = COLUMNS.start, u.shape[3] - COLUMNS.stop, ROWS.start, u.shape[2] - ROWS.stop
        return F.pad(enlarge(maps * edge, 2), rest)
