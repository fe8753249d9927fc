"""The stage that trains the expression's fitter and the detail network against real mouths."""

import copy
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.checkpoint import Tensors, under
from dmit_core.config import NetworkConfig
from dmit_core.data.dataset import Dataset, Picture
from dmit_core.norm import LEAKY
from dmit_core.pretrained import download_resnet18
from dmit_core.retouch import detail
from dmit_core.retouch.detail import Detail
from dmit_core.retouch.expression import Expression
from dmit_core.retouch.maps import enlarge, look_up, positions
from dmit_core.training.backbone import WIDTHS, Backbone
from dmit_core.training.critics import (
    Features,
    PatchHeads,
    fooling,
    halvings,
    hinge,
    project,
)
from dmit_core.training.crops import random_pose, relight, to_pictures, to_tensor
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import Schedule
from dmit_core.training.retouch.samples import FINE
from dmit_core.training.retouch.views import Portrait, chances
from dmit_core.training.spectral import SpectralNorms
from dmit_core.training.stage import Stage

ROWS, COLUMNS = slice(40, 112), slice(32, 128)  # of the lower face's view, that are judged
JUDGED_AT = 96, 128
SMILE_SHARE, STILL_SHARE = 0.72, 0.85
RARE = {"beard": 1.5, "black-hair": 1.5}
AVERAGE_STEPS = 200
LABELS = 3  # smiling, not smiling, male


class MouthBatch(NamedTuple):
    source: Tensor
    real: Tensor  # of the same gender, with the expression that is asked for
    labels: Tensor
    still: Tensor


class Mouths(nn.Module):
    """Both networks, and what the engine does between them."""

    def __init__(self, expression: Expression) -> None:
        super().__init__()
        self.expression, self.detail = expression, Detail()

    def forward(self, batch: MouthBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The judged window, the fitter's correction, and the detail that was added."""
        source = batch.source / 2 + 0.5
        small, amounts = F.avg_pool2d(source, 2), batch.labels[:, :2]
        edit = self.expression(small, amounts, amounts[:, 1:], batch.still)
        assert not (edit.flow is None or edit.cover is None or edit.correction is None)
        layers = torch.cat([edit.tint, edit.cover, 2 * edit.flow], dim=1)[:, :, ROWS, COLUMNS]
        tint, cover, flow = enlarge(layers, 2).split([3, 1, 2], dim=1)
        warped = judged_window(source, flow)
        fine = warped - enlarge(F.avg_pool2d(warped, 2), 2)
        edited = warped + tint - cover * fine
        top, bottom = (2 * (row - ROWS.start) for row in (detail.ROWS.start, detail.ROWS.stop))
        added = self.detail(edited[:, :, top:bottom], edit.guide, self.expression.teeth).tint
        edited = edited + F.pad(added, (0, 0, top, edited.shape[2] - bottom))
        return edited.clamp(0, 1), edit.correction, added


def judged_window(pictures: Tensor, flow: Tensor) -> Tensor:
    x, y = positions(flow)
    x, y = x + 2 * COLUMNS.start + flow[:, :1], y + 2 * ROWS.start + flow[:, 1:]
    return look_up(pictures, 2 * x / FINE.width - 1, 2 * y / FINE.height - 1)


class MouthHeads(nn.Module):
    """Patches of the window and of its frozen features, and the mouth itself at full size."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = PatchHeads(NetworkConfig(domain_dim=LABELS, critic_width=16))
        self.teeth = halvings(3, 16, 32, 64).append(nn.Conv2d(64, 1 + LABELS, 3, 1, 1))
        # Every patch of a grimace can look real. The whole cannot.
        self.whole = halvings(WIDTHS[1], 64).extend(
            [
                nn.Conv2d(64, 64, (JUDGED_AT[0] // 16, JUDGED_AT[1] // 16)),
                nn.LeakyReLU(LEAKY),
                nn.Conv2d(64, 1 + LABELS, 1),
            ]
        )

    def forward(self, levels: list[Tensor], labels: Tensor) -> list[Tensor]:
        whole, *others = levels
        return project(
            [self.teeth(whole[:, :, 48:112, 24:168]), self.whole(others[2]), *self.patches(others)],
            labels,
        )


class MouthStage(Stage):
    def __init__(
        self, faces: Dataset, schedule: Schedule, machine: Machine, expression: Expression
    ) -> None:
        """`expression` has its tracer and its means."""
        super().__init__(machine)
        self.draw = MouthSampler(faces, schedule.batch).draw
        self.model, self.heads = Mouths(expression), MouthHeads()
        expression.tracer.eval().requires_grad_(False)
        self.result: Mouths = copy.deepcopy(self.model).eval().requires_grad_(False)  # an average
        rng = np.random.default_rng(schedule.seed)
        examples = _shrunk(torch.cat([self._real(self.draw(rng)) for _ in range(8)]))
        self.features = Features(Backbone(faces.backbone or download_resnet18()), examples)
        self.spectral = SpectralNorms(self.heads, ("",))
        machine.place(self)
        self.optimisers = [
            torch.optim.Adam(weights, rate * schedule.learning_rate, (0.3, 0.99), fused=True)
            for network, rate in ((self.model, 1), (self.heads, 1))
            for weights in [[w for w in network.parameters() if w.requires_grad]]
        ]

    def losses(self, batch: MouthBatch) -> Tensors:
        fake, correction, added = self.model(batch)
        reals, fakes = (self._levels(window) for window in (self._real(batch), 2 * fake - 1))
        self.spectral.refine()
        weights = dict(self.heads.named_parameters()) | self.spectral()

        def scores(weights: Tensors, levels: list[Tensor]) -> list[Tensor]:
            return torch.func.functional_call(self.heads, weights, (levels, batch.labels))

        move, _, shade = correction[:, :, ROWS, COLUMNS].split([2, 1, 3], dim=1)
        return {
            "critic": hinge(scores(weights, reals), 1)
            + hinge(scores(weights, [level.detach() for level in fakes]), -1),
            "adversarial": fooling(scores({k: w.detach() for k, w in weights.items()}, fakes)),
            "move": 30 * move.square().mean() + 8000 * _roughness(move),
            "shade": 8 * shade.square().mean() + 600 * _roughness(shade),
            "detail": 200 * added.square().mean(),
        }

    def update(self, index: int) -> None:
        super().update(index)
        with torch.no_grad():
            for mean, weight in zip(self.result.parameters(), self.model.parameters(), strict=True):
                mean.lerp_(weight, 1 / min(1 + index / 4, AVERAGE_STEPS))

    def start_from(self, tensors: Tensors, source: Path) -> None:
        """The tracer and the means stay this run's own."""
        weights = under("result.", tensors)
        if not under("detail.", weights):
            raise ValueError(f"{source} holds another network than the recipe's")
        for mouths, name in product((self.model, self.result), ("expression.fitter", "detail")):
            mouths.get_submodule(name).load_state_dict(under(f"{name}.", weights))

    @torch.no_grad()
    def preview(self) -> Picture:
        """A row for each batch: its edited mouths."""
        rng = np.random.default_rng(0)
        rows = (self.result(self.machine.receive(self.draw(rng)))[0] for _ in range(5))
        return np.concatenate([np.concatenate(to_pictures(2 * row - 1), axis=1) for row in rows])

    def _levels(self, window: Tensor) -> list[Tensor]:
        return [window, *self.features(_shrunk(window))]

    def _real(self, batch: MouthBatch) -> Tensor:
        """Resampled as an edited face is, or its sharpness alone would give it away."""
        size = 2 * (ROWS.stop - ROWS.start), 2 * (COLUMNS.stop - COLUMNS.start)
        shifts = torch.rand(len(batch.real), 2, 4, 4, device=batch.real.device)
        return judged_window(batch.real, F.interpolate(2 * shifts - 1, size, mode="bilinear"))


def _shrunk(window: Tensor) -> Tensor:
    small = F.interpolate(window, JUDGED_AT, mode="bilinear")
    return small.contiguous(memory_format=torch.channels_last)


def _roughness(maps: Tensor) -> Tensor:
    return maps.diff(dim=2).square().mean() + maps.diff(dim=3).square().mean()


class MouthSampler:
    def __init__(self, faces: Dataset, batch: int) -> None:
        self.faces, self.batch, self.chances = faces, batch, chances(faces, RARE)
        self.smiling, self.male, self.bearded = map(faces.has, ("smile", "male", "beard"))

    def draw(self, rng: np.random.Generator) -> MouthBatch:
        sources, reals, labels = [], [], []
        for smiles in rng.random(self.batch) < SMILE_SHARE:
            source = self._choose(self.chances * (self.smiling != smiles), rng)
            # Or the edit would learn to shave, and to put on lipstick.
            alike = (self.male == self.male[source]) & (self.bearded == self.bearded[source])
            real = self._choose(self.chances * (self.smiling == smiles) * (alike + 1e-4), rng)
            sources.append(self._picture(source, rng))
            reals.append(self._picture(real, rng))
            labels.append([smiles, not smiles, self.male[source]])
        still = torch.from_numpy(rng.random((self.batch, 1)) < STILL_SHARE).float()
        marks = torch.from_numpy(np.array(labels, np.float32))
        return MouthBatch(to_tensor(sources), to_tensor(reals), marks, still)

    def _choose(self, odds: np.ndarray, rng: np.random.Generator) -> int:
        return int(rng.choice(len(odds), p=odds / odds.sum()))

    def _picture(self, index: int, rng: np.random.Generator) -> Picture:
        portrait = Portrait.of(self.faces, index, rng.random() < 0.5)
        picture = portrait.cut(FINE, random_pose(rng, 0.012)).picture
        return relight(picture, rng, 0.2) if rng.random() < 0.5 else picture
