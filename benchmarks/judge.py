"""A classifier of face attributes that shares nothing with the generator's training.

It is a logistic regression on frozen DINOv2 features, fitted on CelebA's training partition.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from dmit_core.data.celeba import read_celeba
from dmit_core.evaluation.judge import FACE_SIDE, Dino, fit_probe, read_probe
from dmit_core.training.crops import Pose, crop
from engine.support.arrays import Array, Rgb

FITTING_FACES = 3000


class Judge:
    def __init__(self, data: Path, cache: Path) -> None:
        self._dino = Dino(torch.device("cpu"), faces=True)
        if not cache.exists():
            faces = read_celeba(data).partition("train").sample(FITTING_FACES)
            features = self._features([faces.picture(index) for index in range(len(faces))])
            cache.parent.mkdir(parents=True, exist_ok=True)
            save_file(fit_probe(features, torch.from_numpy(faces.labels)), cache)
        self._probe = load_file(cache)

    def read(self, pictures: Sequence[Rgb]) -> Array:
        """The probability of each of the twelve domains, for pictures in CelebA's alignment."""
        return read_probe(self._probe, self._features(pictures)).sigmoid().numpy()

    def _features(self, pictures: Sequence[Rgb]) -> Tensor:
        return self._dino([crop(picture, Pose(), FACE_SIDE) for picture in pictures])
