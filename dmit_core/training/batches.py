"""Draws what one step of translation training needs, from folders, pairs or captions."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dmit_core.data.dataset import Dataset
from dmit_core.data.layouts import DataSettings
from dmit_core.domains import GROUP
from dmit_core.training.crops import add_haze, random_window, recolour, to_tensor, turn_hue
from dmit_core.training.recipe import GroupSettings, TranslatorRecipe
from dmit_core.training.sentences import Embeddings


class Batch(NamedTuple):
    source: Tensor
    present: Tensor  # the source's domain
    target: Tensor  # the domain to move it to
    stay: Tensor  # (N, H, W) or (N, 1, 1): what a pixel pays for differing from its source
    real: Tensor  # other pictures, from the target domains or the nearest ones there are
    real_domain: Tensor
    answered: Tensor  # (N,) 1 where `real` shows the right result in its style (faces: its hair)

    @property
    def changed(self) -> Tensor:
        """(N,) 1 where the target is another domain than the present one."""
        return (self.target != self.present).any(dim=1).float()


class Choice(NamedTuple):
    source: int
    present: NDArray[np.float32]
    real: int
    target: NDArray[np.float32]


class Sampler(ABC):
    def __init__(
        self, data: Dataset, recipe: TranslatorRecipe, settings: DataSettings, size: int
    ) -> None:
        if unknown := recipe.groups.keys() - {GROUP}:
            raise ValueError(f"unknown group {min(unknown)!r}: this data has only {GROUP}")
        self.data, self.recipe, self.settings, self.size = data, recipe, settings, size
        self.stay = recipe.groups.get(GROUP, GroupSettings()).stay

    @abstractmethod
    def choose(self, turn: int, within: bool, rng: np.random.Generator) -> Choice:
        """`turn` counts up through a batch, from anywhere."""

    def draw(self, rng: np.random.Generator) -> Batch:
        recipe, examples, first = self.recipe, self.data.examples, int(rng.integers(1 << 30))
        choices, sources, reals, answered = [], [], [], []
        for row in range(recipe.batch):
            restyled = row < recipe.sampled + recipe.borrowed
            within = restyled and rng.random() < recipe.within_share
            choice = self.choose(first + row, within, rng)
            pair = examples[choice.source].pair
            known = bool(recipe.losses.paired) and (
                choice.real == choice.source or bool(pair and pair == examples[choice.real].pair)
            )
            window = random_window(rng, self.settings)
            source = window.cut(self.data.picture(choice.source), self.size)
            window = window if known else random_window(rng, self.settings)
            real = window.cut(self.data.picture(choice.real), self.size)
            if self.settings.hue_share and rng.random() < self.settings.hue_share:
                turn = int(rng.integers(256))
                source, real = turn_hue(source, turn), turn_hue(real, turn)
            if self.settings.haze_share and not known and rng.random() < self.settings.haze_share:
                source = add_haze(source, rng)
            reals.append(real)
            # A recoloured picture has a right answer, which only the style can point to.
            sources.append(recolour(source, rng) if known and within else source)
            choices.append(choice)
            answered.append(known)
        target = torch.from_numpy(np.stack([choice.target for choice in choices]))
        present = torch.from_numpy(np.stack([choice.present for choice in choices]))
        moves = (target != present).any(dim=1, keepdim=True)
        stay = self.stay * moves[..., None].float()
        answers = torch.tensor(answered).float()
        return Batch(to_tensor(sources), present, target, stay, to_tensor(reals), target, answers)


class DomainSampler(Sampler):
    """Takes the domains in turn, however many pictures each has."""

    def __init__(
        self, data: Dataset, recipe: TranslatorRecipe, settings: DataSettings, size: int
    ) -> None:
        super().__init__(data, recipe, settings, size)
        self.members = [np.flatnonzero(column) for column in data.labels.T]
        for domain, members in zip(data.domains, self.members, strict=True):
            if not len(members):
                raise ValueError(f"the domain {domain} has no pictures to train on")
        self.chances: list[NDArray[np.float64] | None] = [None] * len(self.members)
        self.pairs = defaultdict[str, list[int]](list)
        for index, example in enumerate(data.examples):
            if example.pair:
                self.pairs[example.pair].append(index)

    def prefer(self, scores: NDArray[np.float32], power: float) -> None:
        """Draw examples of a domain by their rank in its column of `scores`."""
        for domain, members in enumerate(self.members):
            odds = ((1 + scores[members, domain].argsort().argsort()) / len(members)) ** power
            self.chances[domain] = odds / odds.sum()

    def choose(self, turn: int, within: bool, rng: np.random.Generator) -> Choice:
        count, labels = len(self.members), self.data.labels
        target = (turn + (0 if within else rng.integers(1, count))) % count
        source = int(rng.choice(self.members[turn % count]))
        real = int(rng.choice(self.members[target], p=self.chances[target]))
        if self.recipe.losses.paired:  # otherwise even pairs are used unpaired
            same = [source, *self.pairs.get(self.data.examples[source].pair, [])]
            real = next((index for index in same if labels[index, target]), real)
        return Choice(source, labels[source], real, labels[real])


class CaptionSampler(Sampler):
    """Moves each picture to a caption of another."""

    def __init__(
        self,
        data: Dataset,
        recipe: TranslatorRecipe,
        settings: DataSettings,
        size: int,
        domains: Embeddings,
    ) -> None:
        super().__init__(data, recipe, settings, size)
        self.domains = domains

    def choose(self, turn: int, within: bool, rng: np.random.Generator) -> Choice:
        source, real = rng.choice(len(self.data), 2, replace=False)
        present, target = self._caption(source, rng), self._caption(real, rng)
        return Choice(source, present, *((source, present) if within else (real, target)))

    def _caption(self, index: int, rng: np.random.Generator) -> NDArray[np.float32]:
        captions = self.data.examples[index].captions
        return self.domains[captions[rng.integers(len(captions))]]
