"""The feature critic for aligned faces, which also looks closely at the mouth."""

import torch
from torch import Tensor, nn

from dmit_core.faces import FACE_DOMAINS, SMILE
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
    mean_where,
    mistakes,
    project,
)

MOUTH_ROWS, MOUTH_COLUMNS = (10, 14), (5, 11)  # in sixteenths of the crop
SMILE_MARGIN = 2.0  # log odds: less gives faint smiles, and more gives blotches
CROWN_ROWS, CROWN_COLUMNS = (2, 4), (5, 11)
KEPT_ATTRIBUTE_WEIGHT = 0.05  # low, because the labels of unchanged attributes are often wrong


def _part(level: Tensor, sixteenths: tuple[int, ...]) -> Tensor:
    top, bottom, left, right = (n * level.shape[-1] // 16 for n in sixteenths)
    return level[:, :, top:bottom, left:right]


def _mouth(level: Tensor) -> Tensor:
    return _part(level, MOUTH_ROWS + MOUTH_COLUMNS)


def _hair_colour(faces: Tensor) -> Tensor:
    """Brightness, and the tint counted thrice: shades of one hair colour differ little in it."""
    colour = _part(faces, CROWN_ROWS + CROWN_COLUMNS).mean((2, 3))
    brightness = colour.mean(1, keepdim=True)
    return torch.cat([brightness, 3 * (colour - brightness)], dim=1)


class FaceHeads(nn.Module):
    """The mouth is a twentieth of the patches, and most of what people look at."""

    def __init__(self, size: int) -> None:
        super().__init__()
        fine, middle, _ = WIDTHS
        self.patches = PatchHeads(len(FACE_DOMAINS))
        self.mouth_trunks = nn.ModuleList([halvings(3, 32, 64, 64), halvings(fine, 64)])
        mouth_shape = _mouth(torch.empty(1, 1, size // 8, size // 8)).shape[2:]
        self.mouths = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, 128, (mouth_shape[0], mouth_shape[1])),
                nn.LeakyReLU(LEAKY),
                nn.Conv2d(128, 1 + len(FACE_DOMAINS), 1),
            )
            for width in (64, 64 + middle)
        )

    def forward(self, levels: list[Tensor], domain: Tensor, judge_mouth: Tensor) -> list[Tensor]:
        scores = self.patches(levels)
        pixels, fine, middle = map(_mouth, levels[:3])
        mouths = self.mouth_trunks[0](pixels), torch.cat([self.mouth_trunks[1](fine), middle], 1)
        for head, mouth in zip(self.mouths, mouths, strict=True):
            scores.append(head(mouth) * judge_mouth[:, None, None, None])
        return project(scores, domain)


class FaceCritic(nn.Module):
    def __init__(self, features: Features, size: int) -> None:
        super().__init__()
        self.features, self.heads = features, FaceHeads(size)
        self.classifiers = Classifiers(len(FACE_DOMAINS), size)
        self.is_smile, self.is_hair = (
            nn.Buffer(torch.tensor([float(name.endswith(ending)) for name in FACE_DOMAINS]))
            for ending in ("smile", ("hair", "bangs"))
        )

    def forward(self, batch: Batch, fake: Tensor) -> Terms:
        changed = batch.target != batch.present
        reals, fakes = self.features(batch.real), self.features(fake)
        critic = (
            hinge(self.heads(reals, batch.real_domain, changed[:, SMILE]), 1)
            + hinge(self.heads([f.detach() for f in fakes], batch.target, changed[:, SMILE]), -1)
            + CLASSIFIER_WEIGHT * mistakes(self.classifiers(reals), batch.real_domain).mean()
        )
        scores = frozen(self.heads, fakes, batch.target, changed[:, SMILE])
        # A change turns one domain off and one on, so each carries half of it.
        weight = torch.where(changed, 0.5, KEPT_ATTRIBUTE_WEIGHT)
        margin = SMILE_MARGIN * self.is_smile * (batch.target - batch.present)
        by_features, by_thumbnail = mistakes(frozen(self.classifiers, fakes) - margin, batch.target)
        # On the face itself, the thumbnail's classifier is satisfied by grimaces.
        attribute = (weight * by_features.lerp(by_thumbnail, self.is_hair / 2)).sum(1).mean()
        adversarial = fooling(scores + scores[-len(self.heads.mouths) :])  # mouths count twice
        shade = (_hair_colour(fake) - _hair_colour(batch.real)).abs()
        return {
            "critic": critic,
            "adversarial": adversarial,
            "attribute": attribute,
            "hair_shade": mean_where(shade, batch.answered),
        }
