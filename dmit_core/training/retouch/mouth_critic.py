"""The discriminator of large mouths. It gives both sides' losses, as those in critics.py do."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.config import NetworkConfig
from dmit_core.norm import LEAKY
from dmit_core.training.backbone import WIDTHS, Backbone
from dmit_core.training.critics import (
    Features,
    PatchHeads,
    Terms,
    fooling,
    halvings,
    hinge,
    project,
)
from dmit_core.training.spectral import SpectralNorms

FEATURES_AT = 96, 128
LIPS = slice(None), slice(None), slice(48, 112), slice(24, 168)
LABELS = 2  # smiling, and not


def _shrunk(window: Tensor) -> Tensor:
    small = F.interpolate(window, FEATURES_AT, mode="bilinear")
    return small.contiguous(memory_format=torch.channels_last)


class MouthHeads(nn.Module):
    """Patches of the window and of its frozen features, and the lips at full size."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = PatchHeads(NetworkConfig(domain_dim=LABELS, critic_width=16))
        self.lips = halvings(3, 16, 32, 64).append(nn.Conv2d(64, 1 + LABELS, 3, 1, 1))
        # Every patch of a grimace can look real. The whole cannot.
        whole = nn.Conv2d(64, 64, (FEATURES_AT[0] // 16, FEATURES_AT[1] // 16))
        last = [whole, nn.LeakyReLU(LEAKY), nn.Conv2d(64, 1 + LABELS, 1)]
        self.whole = halvings(WIDTHS[1], 64).extend(last)

    def forward(self, window: Tensor, *levels: Tensor) -> list[Tensor]:
        return [self.lips(window[LIPS]), self.whole(levels[2]), *self.patches(list(levels))]


class MouthCritic(nn.Module):
    def __init__(self, backbone: Backbone, examples: Tensor) -> None:
        super().__init__()
        self.features, self.heads = Features(backbone, _shrunk(examples)), MouthHeads()
        self.spectral = SpectralNorms(self.heads, ("",))

    def forward(self, real: Tensor, fake: Tensor, labels: Tensor) -> Terms:
        self.spectral.refine()
        weights = dict(self.heads.named_parameters()) | self.spectral()
        fixed = {name: weight.detach() for name, weight in weights.items()}
        reals, fakes = ((window, *self.features(_shrunk(window))) for window in (real, fake))
        of_real, of_fake, of_edit = (
            torch.func.functional_call(self.heads, *pair)
            for pair in (
                (weights, reals),
                (weights, tuple(x.detach() for x in fakes)),
                (fixed, fakes),
            )
        )
        critic = hinge(project(of_real, labels), 1) + hinge(project(of_fake, labels), -1)
        critic = critic + hinge(project(of_real, 1 - labels), -1) / 2
        # The faintest expression is the easiest to make look real, so two heads ask for more.
        coarse = [of_edit[1], of_edit[-1]]
        expression = fooling(project(coarse, labels)) - fooling(project(coarse, 1 - labels))
        adversarial = fooling(project(of_edit, labels))
        return {"critic": critic, "adversarial": adversarial, "expression": expression}
