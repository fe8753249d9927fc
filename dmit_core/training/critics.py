"""What judges a translation: the paper's Dx, or small heads on frozen features.

A critic's own loss reaches only its weights, and the generator's losses reach none of them. So
both sides learn from one backward pass over the sum.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.config import NetworkConfig
from dmit_core.discriminators import ImageDiscriminator
from dmit_core.norm import LEAKY
from dmit_core.training.backbone import WIDTHS, Backbone
from dmit_core.training.batches import Batch

Terms = dict[str, Tensor]

CLASSIFIER_WEIGHT = 8


def frozen(network: nn.Module, *inputs: Any) -> Any:
    """Call `network` so that gradients pass through it without training it."""
    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    return torch.func.functional_call(network, weights, inputs)


def mean_where(values: Tensor, rows: Tensor) -> Tensor:
    """The mean over the pictures whose entry in `rows` is 1, or 0 if there are none."""
    return (values.float().flatten(1).mean(1) * rows).sum() / rows.sum().clamp(min=1)


def hinge(scores: Sequence[Tensor], sign: int, rows: Tensor | None = None) -> Tensor:
    misses = [F.relu(1 - sign * score.float()) for score in scores]
    return torch.stack([m.mean() if rows is None else mean_where(m, rows) for m in misses]).sum()


def fooling(scores: list[Tensor]) -> Tensor:
    return -torch.stack([score.float().mean() for score in scores]).sum()


class PaperCritic(nn.Module):
    """One Dx for translations in a sampled style, and one for those in a picture's style."""

    def __init__(self, config: NetworkConfig, sampled: int) -> None:
        super().__init__()
        self.discriminators = nn.ModuleList(ImageDiscriminator(config) for _ in range(2))
        self.rows = slice(sampled), slice(sampled, None)

    def forward(self, batch: Batch, fake: Tensor) -> Terms:
        critic = adversarial = torch.zeros((), device=fake.device)
        for judge, rows in zip(self.discriminators, self.rows, strict=True):
            source, target = batch.source[rows], batch.target[rows]
            pictures = torch.cat([source, source, fake[rows].detach()])
            scores = judge(pictures, torch.cat([batch.present[rows], target, target]))
            real, mislabelled, translated = ([s.chunk(3)[i] for s in scores] for i in range(3))
            negatives = hinge(mislabelled, -1, batch.changed[rows]) + hinge(translated, -1)
            critic = critic + hinge(real, 1) + negatives / 2
            adversarial = adversarial + fooling(frozen(judge, fake[rows], target))
        return {"critic": critic, "adversarial": adversarial}


def halvings(*widths: int) -> nn.Sequential:
    stages = ((nn.Conv2d(*pair, 4, 2, 1), nn.LeakyReLU(LEAKY)) for pair in pairwise(widths))
    return nn.Sequential(*(layer for stage in stages for layer in stage))


def project(scores: list[Tensor], domain: Tensor) -> list[Tensor]:
    """One score for any picture, plus one for each domain that the picture claims."""
    return [s[:, 0] + (s[:, 1:] * domain[:, :, None, None]).sum(1) for s in scores]


class PatchHeads(nn.ModuleList):
    def __init__(self, config: NetworkConfig) -> None:
        (fine, middle, coarse), width = WIDTHS, config.critic_width
        stems = (3, width, 2 * width), (fine, 4 * width), (middle,), (coarse,)
        super().__init__(
            halvings(*stem, 4 * width).append(nn.Conv2d(4 * width, 1 + config.domain_dim, 3, 1, 1))
            for stem in stems
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        return [head(level) for head, level in zip(self, levels, strict=True)]


class Classifiers(nn.Module):
    """Two readings of the domain. With a `size`, they know where in the picture each thing is."""

    def __init__(self, config: NetworkConfig, size: int | None = None) -> None:
        super().__init__()
        domain_dim, width = config.domain_dim, 4 * config.critic_width

        def classifier(cell: int, *widths: int) -> nn.Sequential:
            pooling = [] if size else [nn.AdaptiveAvgPool2d(1)]
            inputs = widths[-1] * ((size // cell) ** 2 if size else 1)
            return halvings(*widths).extend([*pooling, nn.Flatten(), nn.Linear(inputs, domain_dim)])

        self.by_features = classifier(32, WIDTHS[-1], width)
        # ImageNet features care little for colour. A thumbnail has it, and no texture to exploit.
        self.by_thumbnail = classifier(32, 3, 32, 64, 64)

    def forward(self, levels: list[Tensor]) -> Tensor:
        readings = self.by_features(levels[-1]), self.by_thumbnail(F.avg_pool2d(levels[0], 4))
        return torch.stack(readings).float()


def mistakes(logits: Tensor, domain: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, domain.expand_as(logits), reduction="none")


def shifted(pictures: list[Tensor], reach: int) -> list[Tensor]:
    """Each row by up to `reach` pixels, so that no pattern can rely on the critic's strides."""
    (count, _, height, width), device = pictures[0].shape, pictures[0].device
    shifts = torch.randint(-reach, reach + 1, (2, count, 1), device=device)
    x, y = (
        (2 * (torch.arange(side, device=device) + shift) + 1) / side - 1
        for side, shift in zip((width, height), shifts, strict=True)
    )
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), dim=3)
    return [F.grid_sample(p, grid, "nearest", "reflection", False) for p in pictures]


class Features(nn.Module):
    """The picture, and each stage of the backbone standardised by `examples`."""

    def __init__(self, backbone: Backbone, examples: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        self.standardise = nn.ModuleList(_Standardise(level) for level in backbone(examples))

    def forward(self, image: Tensor) -> list[Tensor]:
        features = zip(self.standardise, self.backbone(image), strict=True)
        return [image, *(standardise(level) for standardise, level in features)]


class FeatureCritic(nn.Module):
    """Knows textures from the first step, so an edit appears far sooner than with Dx."""

    def __init__(self, features: Features, config: NetworkConfig, *, sentences: bool) -> None:
        super().__init__()
        self.features, self.sentences = features, sentences
        self.heads, self.classifiers = PatchHeads(config), Classifiers(config)

    def forward(self, batch: Batch, fake: Tensor) -> Terms:
        reals, fakes = self.features(batch.real), self.features(fake)
        real_scores = self.heads(reals)
        critic = (
            hinge(project(real_scores, batch.real_domain), 1)
            + hinge(project(self.heads([f.detach() for f in fakes]), batch.target), -1)
            + hinge(project(real_scores, batch.present), -1, batch.changed) / 2
            + CLASSIFIER_WEIGHT * self._misreading(self.classifiers(reals), batch.real_domain)
        )
        distances = [(f - r).abs() for f, r in zip(fakes[1:], reals[1:], strict=True)]
        return {
            "critic": critic,
            "adversarial": fooling(project(frozen(self.heads, fakes), batch.target)),
            "attribute": self._misreading(frozen(self.classifiers, fakes), batch.target),
            "paired_features": torch.stack(
                [mean_where(d, batch.answered) for d in distances]
            ).sum(),
        }

    def _misreading(self, readings: Tensor, domain: Tensor) -> Tensor:
        if self.sentences:
            return (readings - domain).square().sum(-1).mean() / 4
        return mistakes(readings, domain).mean()


class _Standardise(nn.Module):
    def __init__(self, examples: Tensor) -> None:
        super().__init__()
        std, mean = torch.std_mean(examples, dim=(0, 2, 3), keepdim=True)
        self.mean = nn.Buffer(mean)
        self.std = nn.Buffer(std + 0.1 * std.mean())  # some channels are all but dead on faces

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.dtype)) / self.std.to(x.dtype)
