"""A classifier of face attributes that shares nothing with the generator's training.

It is a logistic regression on frozen DINOv2 features, fitted on CelebA's training partition.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from dmit_core.training.backbone import IMAGENET_MEAN, IMAGENET_STD
from dmit_core.training.celeba import read_celeba
from dmit_core.training.crops import Pose, crop, to_tensor
from engine.arrays import Array, Picture

SIZE, PATCHES = 140, 10
FITTING_FACES = 3000
WEIGHT_DECAY = 0.005


class Judge:
    def __init__(self, data: Path, cache: Path) -> None:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read once, at import
        from transformers import AutoModel

        self._network = AutoModel.from_pretrained("facebook/dinov2-small", use_safetensors=True)
        if not cache.exists():
            cache.parent.mkdir(parents=True, exist_ok=True)
            save_file(self._fit(data), cache)
        self._head = load_file(cache)

    def read(self, pictures: Sequence[Picture]) -> Array:
        """The probability of each of the twelve domains, for pictures in CelebA's alignment."""
        features = (self._features(pictures) - self._head["mean"]) / self._head["std"]
        return F.linear(features, self._head["weight"], self._head["bias"]).sigmoid().numpy()

    @torch.no_grad()
    def _features(self, pictures: Sequence[Picture]) -> Tensor:
        mean, std = (torch.tensor(v)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD))
        features = []
        for images in to_tensor([crop(p, Pose(), SIZE) for p in pictures]).split(32):
            tokens = self._network((images / 2 + 0.5 - mean) / std).last_hidden_state
            grid = tokens[:, 1:].unflatten(1, (PATCHES, PATCHES))
            head, brow, mouth = grid[:, :3, 2:8], grid[:, 3:5, 3:7], grid[:, 7:8, 3:7]
            parts = [part.mean((1, 2)) for part in (head, brow, mouth)]
            features.append(torch.cat([tokens[:, 0], *parts], dim=1))
        return torch.cat(features)

    def _fit(self, data: Path) -> dict[str, Tensor]:
        faces = read_celeba(data, "train")
        chosen = np.random.default_rng(0).permutation(len(faces.paths))[:FITTING_FACES]
        features = self._features([faces.picture(index) for index in chosen])
        labels = torch.from_numpy(faces.labels[chosen])
        std, mean = torch.std_mean(features, dim=0)
        features = (features - mean) / std
        weight = torch.zeros(labels.shape[1], features.shape[1], requires_grad=True)
        bias = torch.zeros(labels.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            logits = F.linear(features, weight, bias)
            misfit = F.binary_cross_entropy_with_logits(logits, labels) * labels.shape[1]
            total = misfit + WEIGHT_DECAY * weight.square().sum()
            total.backward()
            return total

        optimiser.step(loss)
        return {"mean": mean, "std": std, "weight": weight.detach(), "bias": bias.detach()}
