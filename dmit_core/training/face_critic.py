"""The feature critic for aligned faces, which also looks closely at the mouth."""

import torch
from torch import Tensor, nn

from dmit_core.faces import FACE_DOMAINS, SMILE
from dmit_core.norm import LEAKY
from dmit_core.training.backbone import WIDTHS
from dmit_core.training.batches import Batch
from dmit_core.training.critics import (
    CLASSIFIER_WEIGHT,
    SUBJECT_COLOUR,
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
from dmit_core.training.hair import HairFinder

MOUTH_ROWS, MOUTH_COLUMNS = (10, 14), (5, 11)  # in sixteenths of the crop
SMILE_MARGIN = 2.0  # log odds: less gives faint smiles, and more gives blotches
KEPT_ATTRIBUTE_WEIGHT = 0.05  # low, because the labels of unchanged attributes are often wrong
OTHER_STYLE_WEIGHT = 0.4  # a face in another style than the example's need only come near its hair
MALE = FACE_DOMAINS.index("male")
HAIR = [index for index, name in enumerate(FACE_DOMAINS) if name.endswith("hair")]


def _mouth(level: Tensor) -> Tensor:
    top, bottom, left, right = (n * level.shape[-1] // 16 for n in MOUTH_ROWS + MOUTH_COLUMNS)
    return level[:, :, top:bottom, left:right]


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
        self.classifiers, self.hair = Classifiers(len(FACE_DOMAINS), size), HairFinder()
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
            + self.hair.loss(reals, batch.real_domain[:, MALE])
        )
        scores = frozen(self.heads, fakes, batch.target, changed[:, SMILE])
        # A change turns one domain off and one on, so each carries half of it.
        weight = torch.where(changed, 0.5, KEPT_ATTRIBUTE_WEIGHT)
        margin = SMILE_MARGIN * self.is_smile * (batch.target - batch.present)
        by_features, by_thumbnail = mistakes(frozen(self.classifiers, fakes) - margin, batch.target)
        # On the face itself, the thumbnail's classifier is satisfied by grimaces.
        attribute = (weight * by_features.lerp(by_thumbnail, self.is_hair / 2)).sum(1).mean()
        adversarial = fooling(scores + scores[-len(self.heads.mouths) :])  # mouths count twice
        terms = {"critic": critic, "adversarial": adversarial, "attribute": attribute}
        colour = self.hair.colour(reals)
        return terms | {"hair_shade": self._hair_shade(batch, fake, colour), SUBJECT_COLOUR: colour}

    # The number of rows differs from step to step.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _hair_shade(self, batch: Batch, fake: Tensor, colour: Tensor) -> Tensor:
        rows = (batch.target != batch.present)[:, HAIR].any(dim=1)
        if not rows.any():
            return fake.new_zeros(())
        errors = self.hair.shade_error(fake[rows], self.features(batch.source[rows]), colour[rows])
        weight = batch.answered[rows].clamp(min=OTHER_STYLE_WEIGHT)
        return (weight * errors).sum() / len(fake)
