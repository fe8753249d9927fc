"""What judges a translation: the paper's Dx, or small heads on frozen features."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.config import NetworkConfig
from dmit_core.discriminators import ImageDiscriminator
from dmit_core.faces import FACE_DOMAINS, SMILE
from dmit_core.layers import add_spectral_norm
from dmit_core.norm import LEAKY
from dmit_core.training.backbone import WIDTHS, Backbone
from dmit_core.training.batches import Batch

MOUTH_ROWS, MOUTH_COLUMNS = (10, 14), (5, 11)  # in sixteenths of the crop
SMILE_MARGIN = 2.0  # log odds: less gives faint smiles, and more gives blotches
KEPT_ATTRIBUTE_WEIGHT = 0.05  # low, because the labels of unchanged attributes are often wrong


class Verdict(NamedTuple):
    critic_loss: Tensor
    adversarial_loss: Tensor  # the generator's
    attribute_loss: Tensor  # the generator's


def hinge(scores: list[Tensor], sign: int) -> Tensor:
    return torch.stack([F.relu(1 - sign * score).mean() for score in scores]).sum()


def fooling(scores: list[Tensor]) -> Tensor:
    return -torch.stack([score.mean() for score in scores]).sum()


class PaperCritic(nn.Module):
    """One Dx for translations in a sampled style, and one for those in a picture's style."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.discriminators = nn.ModuleList(ImageDiscriminator(config) for _ in range(2))

    def forward(self, batch: Batch, fake: Tensor, sampled: int) -> Verdict:
        critic_loss = adversarial_loss = zero = fake.new_zeros(())
        for judge, rows in zip(
            self.discriminators, (slice(sampled), slice(sampled, None)), strict=True
        ):
            real = judge(batch.source[rows], batch.present[rows])
            mislabelled = judge(batch.source[rows], batch.target[rows])
            translated = judge(fake[rows], batch.target[rows])
            negatives = (hinge(mislabelled, -1) + hinge(translated, -1)) / 2
            critic_loss = critic_loss + hinge(real, 1) + negatives
            adversarial_loss = adversarial_loss + fooling(translated)
        return Verdict(critic_loss, adversarial_loss, zero)


def _halvings(*widths: int) -> nn.Sequential:
    stages = ((nn.Conv2d(*pair, 4, 2, 1), nn.LeakyReLU(LEAKY)) for pair in pairwise(widths))
    return nn.Sequential(*(layer for stage in stages for layer in stage))


def _classifier(side: int, classes: int, *widths: int) -> nn.Sequential:
    cells = (side >> (len(widths) - 1)) ** 2
    return _halvings(*widths).extend([nn.Flatten(), nn.Linear(widths[-1] * cells, classes)])


def _mouth(level: Tensor) -> Tensor:
    top, bottom, left, right = (n * level.shape[-1] // 16 for n in MOUTH_ROWS + MOUTH_COLUMNS)
    return level[:, :, top:bottom, left:right]


def _project(scores: Tensor, domain: Tensor) -> Tensor:
    """One score for any picture, plus one for each domain that the picture claims."""
    return scores[:, 0] + (scores[:, 1:] * domain[:, :, None, None]).sum(1)


class FeatureCritic(nn.Module):
    """Knows textures from the first step, so an edit appears in minutes where Dx takes days."""

    def __init__(self, backbone: Backbone, domain_dim: int, size: int, examples: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        self.standardise = nn.ModuleList(_Standardise(level) for level in backbone(examples))
        fine, middle, coarse = WIDTHS
        trunks = [(3, 16, 32, 64), (fine, 64, 64), (middle, 64), (coarse, 64)]
        self.patch_heads = nn.ModuleList(
            _halvings(*widths).append(nn.Conv2d(widths[-1], 1 + domain_dim, 3, padding=1))
            for widths in trunks
        )
        # The mouth is a twentieth of the patches, and most of what people look at.
        self.mouth_trunks = nn.ModuleList([_halvings(3, 32, 64, 64), _halvings(fine, 64)])
        mouth_shape = _mouth(torch.empty(1, 1, size // 8, size // 8)).shape[2:]
        self.mouth_heads = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, 128, (mouth_shape[0], mouth_shape[1])),
                nn.LeakyReLU(LEAKY),
                nn.Conv2d(128, 1 + domain_dim, 1),
            )
            for width in (64, 64 + middle)
        )
        for heads in (self.patch_heads, self.mouth_trunks, self.mouth_heads):
            add_spectral_norm(heads)
        self.classifier = _classifier(size // 16, domain_dim, coarse, 64)
        # ImageNet features care little for colour. A thumbnail has it, and no texture to exploit.
        self.thumbnail_classifier = _classifier(size // 4, domain_dim, 3, 32, 64, 64)

    def look(
        self, image: Tensor, domain: Tensor, judge_mouth: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        features = zip(self.standardise, self.backbone(image), strict=True)
        levels = [image, *(standardise(level) for standardise, level in features)]
        scores = [head(level) for head, level in zip(self.patch_heads, levels, strict=True)]
        pixels, fine, middle = map(_mouth, levels[:3])
        mouths = self.mouth_trunks[0](pixels), torch.cat([self.mouth_trunks[1](fine), middle], 1)
        for head, mouth in zip(self.mouth_heads, mouths, strict=True):
            scores.append(head(mouth) * judge_mouth[:, None, None, None])
        logits = [self.classifier(levels[-1]), self.thumbnail_classifier(F.avg_pool2d(image, 4))]
        return [_project(score, domain) for score in scores], torch.stack(logits)

    def forward(self, batch: Batch, fake: Tensor, sampled: int) -> Verdict:
        changed = batch.target != batch.present
        real_scores, real_logits = self.look(batch.real, batch.real_domain, changed[:, SMILE])
        fake_scores, fake_logits = self.look(fake, batch.target, changed[:, SMILE])
        critic_loss = hinge(real_scores, 1) + hinge(fake_scores, -1)
        critic_loss = critic_loss + 8 * _mistakes(real_logits, batch.real_domain).mean()
        # A change turns one domain off and one on, so each carries half of it.
        weight = torch.where(changed, 0.5, KEPT_ATTRIBUTE_WEIGHT)
        is_smile = fake.new_tensor([name.endswith("smile") for name in FACE_DOMAINS])
        margin = SMILE_MARGIN * is_smile * (batch.target - batch.present)
        by_features, by_thumbnail = _mistakes(fake_logits - margin, batch.target)
        # On the face itself, the thumbnail's classifier is satisfied by grimaces.
        is_hair = fake.new_tensor([name.endswith(("hair", "bangs")) for name in FACE_DOMAINS])
        attribute_loss = (weight * by_features.lerp(by_thumbnail, is_hair / 2)).sum(1).mean()
        mouth_scores = fake_scores[-len(self.mouth_heads) :]  # these count twice
        return Verdict(critic_loss, fooling(fake_scores + mouth_scores), attribute_loss)


def _mistakes(logits: Tensor, domain: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, domain.expand_as(logits), reduction="none")


class _Standardise(nn.Module):
    def __init__(self, examples: Tensor) -> None:
        super().__init__()
        std, mean = torch.std_mean(examples, dim=(0, 2, 3), keepdim=True)
        self.mean = nn.Buffer(mean)
        self.std = nn.Buffer(std + 0.1 * std.mean())  # some channels are all but dead on faces

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std
