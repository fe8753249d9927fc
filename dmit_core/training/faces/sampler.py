"""Draws what one step of training on labelled faces needs."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dmit_core.data.celeba import OPEN_MOUTH
from dmit_core.data.dataset import Dataset
from dmit_core.faces import FACE_GROUPS, SMILE
from dmit_core.training.batches import Batch
from dmit_core.training.crops import add_grain, crop, random_pose, to_tensor, vary
from dmit_core.training.recipe import GroupSettings, TranslatorRecipe

SECOND_GROUP_SHARE = 0.2
UNSMILING_ODDS = 2.0  # of being drawn as a source: adding a smile matters more than removing one
EYES, CHEEKS = 0.54, 0.66  # heights in the crop
INNER, OUTLINE = (0.68, 0.21, 0.18), (0.6, 0.4, 0.3)  # ellipses: middle, half height, half width
GRAINY_SHARE = 0.25
POSE_SPREAD = 0.02  # about what alignment misses by at run time
# How strongly a real example is preferred, in log odds, for each label that it has right.
CHANGED_MATCH, KEPT_MATCH = 10.0, 2.0


def _stay_map(group: GroupSettings, size: int) -> NDArray[np.floating]:
    y, x = (np.mgrid[:size, :size] + 0.5) / size

    def inside(middle: float, half_height: float, half_width: float) -> NDArray[np.floating]:
        radius = np.hypot((y - middle) / half_height, (x - 0.5) / half_width)
        return np.interp(radius, (0.85, 1.15), (1, 0))

    stay = group.stay + group.upper_stay * np.interp(y, (EYES, CHEEKS), (1, 0))
    return stay + group.inner_stay * inside(*INNER) + group.outer_stay * (1 - inside(*OUTLINE))


class FaceSampler:
    def __init__(self, faces: Dataset, recipe: TranslatorRecipe, size: int) -> None:
        if unknown := recipe.groups.keys() - FACE_GROUPS.keys():
            raise ValueError(f"unknown group {min(unknown)!r}: use {', '.join(FACE_GROUPS)}")
        self.faces, self.size, self.batch = faces, size, recipe.batch
        # A kind is all the faces that have the same labels.
        described = np.column_stack([faces.labels, faces.has(OPEN_MOUTH)])
        self.kinds, kind_of = np.unique(described, axis=0, return_inverse=True)
        self.members = [np.flatnonzero(kind_of == kind) for kind in range(len(self.kinds))]
        self.log_counts = np.log([len(members) for members in self.members])
        self.settings = [recipe.groups.get(name, GroupSettings()) for name in FACE_GROUPS]
        self.stays = np.array([_stay_map(group, size) for group in self.settings], np.float32)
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
        odds = np.einsum("bd,nd->bn", preference, self.kinds[:, :-1])
        # A new smile is held to open ones, and a removed smile to shut mouths. Faint examples
        # would let the generator get by with stretching the lips.
        odds += CHANGED_MATCH * np.outer((target - present)[:, SMILE], self.kinds[:, -1])
        kinds = np.argmax(odds + self.log_counts + rng.gumbel(size=odds.shape), axis=1)
        reals = np.array([rng.choice(self.members[kind]) for kind in kinds])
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
        crops = (crop(p, random_pose(rng, POSE_SPREAD), self.size) for p in pictures)
        return to_tensor([add_grain(c, rng) if rng.random() < GRAINY_SHARE else c for c in crops])
