"""Draws what one step of training on labelled faces needs."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dmit_core.data.celeba import OPEN_MOUTH
from dmit_core.data.dataset import Dataset
from dmit_core.faces import FACE_GROUPS, SMILE
from dmit_core.training.batches import Batch
from dmit_core.training.crops import crop, random_pose, to_tensor, vary
from dmit_core.training.recipe import GroupSettings, TranslatorRecipe

SECOND_GROUP_SHARE = 0.2
UNSMILING_ODDS = 2.0  # of being drawn as a source: adding a smile matters more than removing one
EYES, CHEEKS = 0.54, 0.66  # heights in the crop
POSE_SPREAD = 0.015  # about what alignment misses by at run time
# How strongly a real example is preferred, in log odds, for each label that it has right.
CHANGED_MATCH, KEPT_MATCH = 10.0, 2.5


class FaceSampler:
    def __init__(self, faces: Dataset, recipe: TranslatorRecipe, size: int) -> None:
        if unknown := recipe.groups.keys() - FACE_GROUPS.keys():
            raise ValueError(f"unknown group {min(unknown)!r}: use {', '.join(FACE_GROUPS)}")
        self.faces, self.size, self.batch = faces, size, recipe.batch
        self.open_mouth = faces.has(OPEN_MOUTH)
        self.settings = [recipe.groups.get(name, GroupSettings()) for name in FACE_GROUPS]
        upper = np.interp(np.linspace(0, 1, size), (EYES, CHEEKS), (1, 0))
        self.stays = np.array([g.stay + g.upper_stay * upper for g in self.settings], np.float32)
        ends = np.cumsum([len(domains) for domains in FACE_GROUPS.values()])
        self.columns = np.split(np.arange(ends[-1]), ends[:-1])

    def draw(self, rng: np.random.Generator) -> Batch:
        labels = self.faces.labels
        chances = np.where(labels[:, SMILE], 1, UNSMILING_ODDS)
        sources = rng.choice(len(labels), self.batch, p=chances / chances.sum())
        present = labels[sources]
        targets, stays = zip(*(self._change(label, rng) for label in present), strict=True)
        target = np.stack(targets)
        # Reals that match the targets keep the critic from judging by how rare a domain is.
        preference = np.where(target != present, CHANGED_MATCH, KEPT_MATCH) * (2 * target - 1)
        odds = np.einsum("bd,nd->bn", preference, labels)
        # A new smile is held to open ones, and a removed smile to shut mouths. Faint examples
        # would let the generator get by with stretching the lips.
        odds += CHANGED_MATCH * np.outer((target - present)[:, SMILE], self.open_mouth)
        reals = np.argmax(odds + rng.gumbel(size=odds.shape), axis=1)
        return Batch(
            self._pictures(sources, rng),
            torch.from_numpy(present),
            torch.from_numpy(target),
            torch.from_numpy(np.stack(stays)),
            self._pictures(reals, rng),
            torch.from_numpy(labels[reals]),
            torch.ones(self.batch),
        )

    def _change(
        self, label: NDArray[np.float32], rng: np.random.Generator
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        shares = np.array([group.share for group in self.settings])
        count = 2 if rng.random() < SECOND_GROUP_SHARE else 1
        groups = set(rng.choice(len(shares), count, p=shares / shares.sum()))
        target = label.copy()
        for group in sorted(groups):
            columns = self.columns[group]
            target[columns] = 0
            lacking = columns[label[columns] == 0]  # a face can be labelled with every hair colour
            target[rng.choice(lacking if len(lacking) else columns)] = 1
        return target, self.stays[list(groups)].min(axis=0)

    def _pictures(self, indices: NDArray[np.integer], rng: np.random.Generator) -> Tensor:
        pictures = (vary(self.faces.picture(index), rng) for index in indices)
        return to_tensor([crop(p, random_pose(rng, POSE_SPREAD), self.size) for p in pictures])
