"""Reads a picture's domain: a linear probe on frozen DINOv2 features, fitted on real pictures."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dmit_core.checkpoint import Tensors
from dmit_core.data.dataset import Picture
from dmit_core.pretrained import IMAGENET_MEAN, IMAGENET_STD, load_transformer
from dmit_core.training.crops import to_tensor
from dmit_core.training.machine import choose_machine

MODEL = "facebook/dinov2-small"
PATCH, FACE_SIDE, MAX_SIDE = 14, 140, 224
LABEL_DECAY, SENTENCE_DECAY = 0.005, 0.5


class Dino:
    """Gives (N, parts, width): the class token, then the mean over each part of the picture."""

    def __init__(self, device: torch.device, *, faces: bool) -> None:
        self._network, self._device, self._faces = load_transformer(MODEL).to(device), device, faces
        self._machine = choose_machine(str(device), "auto")

    @torch.no_grad()
    def __call__(self, pictures: Sequence[Picture]) -> Tensor:
        chunks = (pictures[start : start + 16] for start in range(0, len(pictures), 16))
        return torch.cat([self._describe(to_tensor(c).to(self._device)).cpu() for c in chunks])

    def _describe(self, images: Tensor) -> Tensor:
        side = FACE_SIDE if self._faces else min(max(images.shape[-1], FACE_SIDE), MAX_SIDE)
        patches = side // PATCH
        images = F.interpolate(images, patches * PATCH, mode="bilinear", antialias=True)
        mean, std = (images.new_tensor(v)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD))
        with self._machine.autocast():
            tokens = self._network((images / 2 + 0.5 - mean) / std).last_hidden_state.float()
        grid = tokens[:, 1:].unflatten(1, (patches, patches))
        head, brow, mouth = grid[:, :3, 2:8], grid[:, 3:5, 3:7], grid[:, 7:8, 3:7]
        parts = (head, brow, mouth) if self._faces else (grid,)
        return torch.stack([tokens[:, 0], *(part.mean((1, 2)) for part in parts)], dim=1)


def fit_probe(features: Tensor, answers: Tensor, *, sentences: bool = False) -> Tensors:
    """Logistic regression on labels, or ridge regression on sentences' vectors."""
    std, mean = torch.std_mean(features.flatten(1), dim=0)
    weight = torch.zeros(answers.shape[1], len(mean), requires_grad=True)
    bias = torch.zeros(answers.shape[1], requires_grad=True)
    probe = {"mean": mean, "std": std.clamp(min=1e-6), "weight": weight, "bias": bias}
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")
    misfit = F.mse_loss if sentences else F.binary_cross_entropy_with_logits
    decay = SENTENCE_DECAY if sentences else LABEL_DECAY

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = misfit(read_probe(probe, features), answers) * answers.shape[1]
        total = total + decay * weight.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return {name: tensor.detach() for name, tensor in probe.items()}


def read_probe(probe: Tensors, features: Tensor) -> Tensor:
    standard = (features.flatten(1) - probe["mean"]) / probe["std"]
    return F.linear(standard, probe["weight"], probe["bias"])
