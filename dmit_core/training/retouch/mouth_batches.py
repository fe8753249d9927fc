"""Draws faces whose expression is to change, and real ones that have the new expression."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dmit_core.data.celeba import OPEN_MOUTH
from dmit_core.data.dataset import Dataset, Picture
from dmit_core.training.crops import random_pose, relight, to_tensor
from dmit_core.training.retouch.samples import FINE
from dmit_core.training.retouch.views import Portrait, chances

SMILE_SHARE, FAINT_ODDS = 0.7, 0.2
RARE = {"beard": 1.5, "black-hair": 1.5}
POSE_SPREAD = 0.012


class MouthBatch(NamedTuple):
    source: Tensor
    real: Tensor
    labels: Tensor  # (N, 2): whether `real` smiles, and whether it does not


class MouthSampler:
    def __init__(self, faces: Dataset, batch: int) -> None:
        self.faces, self.batch, self.chances = faces, batch, chances(faces, RARE)
        self.male, self.bearded = faces.has("male"), faces.has("beard")
        self.smiling, self.open = faces.has("smile"), faces.has(OPEN_MOUTH)

    def draw(self, rng: np.random.Generator) -> MouthBatch:
        sources, reals, smiles = [], [], rng.random(self.batch) < SMILE_SHARE
        for smile in smiles:
            source = self._choose(self.smiling != smile, rng)
            # Or the edit would learn to shave, and to put on lipstick.
            alike = (self.male == self.male[source]) & (self.bearded == self.bearded[source])
            plain = (self.smiling == smile) * np.where(self.open == smile, 1, FAINT_ODDS)
            sources.append(self._picture(source, rng))
            reals.append(self._picture(self._choose(plain * (alike + 1e-4), rng), rng))
        labels = torch.from_numpy(np.stack([smiles, ~smiles], axis=1)).float()
        return MouthBatch(to_tensor(sources), to_tensor(reals), labels)

    def _choose(self, odds: np.ndarray, rng: np.random.Generator) -> int:
        odds = odds * self.chances
        return int(rng.choice(len(odds), p=odds / odds.sum()))

    def _picture(self, index: int, rng: np.random.Generator) -> Picture:
        portrait = Portrait.of(self.faces, index, rng.random() < 0.5)
        picture = portrait.cut(FINE, random_pose(rng, POSE_SPREAD)).picture
        return relight(picture, rng, 0.2) if rng.random() < 0.5 else picture
