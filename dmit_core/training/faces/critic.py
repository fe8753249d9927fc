"""The feature critic for aligned faces, which also judges the mouth, face and head as wholes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dmit_core.config import NetworkConfig
from dmit_core.faces import FACE_DOMAINS, FACE_GROUPS
from dmit_core.norm import LEAKY
from dmit_core.training.backbone import WIDTHS
from dmit_core.training.batches import Batch
from dmit_core.training.critics import (
    CLASSIFIER_WEIGHT,
    Classifiers,
    Features,
    PatchHeads,
    Terms,
    fooling,
    frozen,
    halvings,
    hinge,
    mistakes,
    project,
)

SMILE_MARGIN = 2.0  # log odds: less gives faint smiles, and more gives blotches
KEPT_ATTRIBUTE_WEIGHT = 0.05  # low, because the labels of unchanged attributes are often wrong
MOST_CELLS = 6  # a side, before a part's last layers


class Part(NamedTuple):
    rows: tuple[int, int]  # in sixteenths of the crop
    columns: tuple[int, int]
    groups: tuple[str, ...] = ()  # whose changes it judges

    def cut(self, level: Tensor) -> Tensor:
        top, bottom, left, right = (n * level.shape[-1] // 16 for n in self.rows + self.columns)
        return level[:, :, top:bottom, left:right]


PARTS = {
    "mouth": Part((10, 14), (5, 11), ("expression",)),
    "face": Part((4, 16), (4, 12), ("expression", "gender", "age", "fringe")),
    "head": Part((0, 16), (0, 16), ("hair", "gender", "fringe")),
}


def _marks(*groups: str) -> Tensor:
    chosen = [domain for group in groups for domain in FACE_GROUPS[group]]
    return torch.tensor([float(domain in chosen) for domain in FACE_DOMAINS])


class PartHeads(nn.Module):
    """Every patch of a grimace, or of half-dyed hair, can look real. The whole cannot."""

    def __init__(self, part: Part, width: int, size: int) -> None:
        super().__init__()
        (fine, middle, _), wide = WIDTHS, 4 * width
        self.part, self.judged = part, nn.Buffer(_marks(*part.groups))
        self.pixels, self.fine = halvings(3, width, 2 * width, wide), halvings(fine, wide)
        rows, columns = part.cut(torch.empty(1, 1, size // 8, size // 8)).shape[2:]
        count = ((max(rows, columns) - 1) // MOST_CELLS).bit_length()

        def verdict(*widths: int) -> nn.Sequential:
            whole = nn.Conv2d(widths[-1], 128, (rows >> count, columns >> count))
            last = [whole, nn.LeakyReLU(LEAKY), nn.Conv2d(128, 1 + len(FACE_DOMAINS), 1)]
            return halvings(*widths).extend(last)

        self.by_pixels = verdict(wide, *[wide] * count)
        self.by_features = verdict(wide + middle, *[wide] * count)

    def forward(self, levels: list[Tensor], changed: Tensor) -> list[Tensor]:
        pixels, fine, middle = map(self.part.cut, levels[:3])
        features = torch.cat([self.fine(fine), middle], dim=1)
        judged = (changed * self.judged).amax(1)[:, None, None, None]
        return [judged * self.by_pixels(self.pixels(pixels)), judged * self.by_features(features)]


class FaceHeads(nn.Module):
    def __init__(self, config: NetworkConfig, size: int) -> None:
        super().__init__()
        self.patches = PatchHeads(config)
        self.parts = nn.ModuleDict(
            {name: PartHeads(part, config.critic_width, size) for name, part in PARTS.items()}
        )

    def forward(
        self, levels: list[Tensor], domain: Tensor, changed: Tensor
    ) -> dict[str, list[Tensor]]:
        """The scores behind each of the generator's terms."""
        parts = {name: heads(levels, changed) for name, heads in self.parts.items()}
        scores = {"adversarial": self.patches(levels)} | parts
        return {name: project(maps, domain) for name, maps in scores.items()}


class FaceCritic(nn.Module):
    def __init__(self, features: Features, config: NetworkConfig, size: int) -> None:
        super().__init__()
        self.features, self.heads = features, FaceHeads(config, size)
        self.classifiers = Classifiers(config, size)
        self.is_smile = nn.Buffer(_marks("expression"))
        self.is_hair = nn.Buffer(_marks("hair", "fringe"))

    def forward(self, batch: Batch, fake: Tensor) -> Terms:
        changed = batch.target != batch.present
        reals, fakes = self.features(batch.real), self.features(fake)
        critic = CLASSIFIER_WEIGHT * mistakes(self.classifiers(reals), batch.real_domain).mean()
        both = [torch.cat([r, f.detach()]) for r, f in zip(reals, fakes, strict=True)]
        domains = torch.cat([batch.real_domain, batch.target])
        for maps in self.heads(both, domains, changed.repeat(2, 1)).values():
            real_maps, fake_maps = zip(*(scores.chunk(2) for scores in maps), strict=True)
            critic = critic + hinge(real_maps, 1) + hinge(fake_maps, -1)
        scores = frozen(self.heads, fakes, batch.target, changed)
        # A change turns one domain off and one on, so each carries half of it.
        weight = torch.where(changed, 0.5, KEPT_ATTRIBUTE_WEIGHT)
        margin = SMILE_MARGIN * self.is_smile * (batch.target - batch.present)
        by_features, by_thumbnail = mistakes(frozen(self.classifiers, fakes) - margin, batch.target)
        # On the face itself, the thumbnail's classifier is satisfied by grimaces.
        attribute = (weight * by_features.lerp(by_thumbnail, self.is_hair / 2)).sum(1).mean()
        terms = {"critic": critic, "attribute": attribute}
        return terms | {name: fooling(maps) for name, maps in scores.items()}
