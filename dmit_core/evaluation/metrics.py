"""Distances between pictures, and between sets of them. The arithmetic is torchmetrics'."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics.functional import image as functional
from torchmetrics.image import fid, lpip

from dmit_core.data.dataset import Picture
from dmit_core.training.crops import to_tensor

Pictures = Sequence[Picture]

MAX_PSNR = 60.0  # a picture that comes back unchanged would make the mean infinite
CHUNK = 16


@dataclass(frozen=True)
class Measures:
    """Each figure goes by the name of the features behind it."""

    frechet_name: str
    features: Callable[[Pictures], Tensor] | None  # None stands for the judge's own
    diversity_name: str
    distance: Callable[[Tensor, Tensor], Tensor]  # the mean over a batch in −1..1

    def diversity(self, variants: Sequence[Pictures]) -> float:
        """The mean distance between two translations of one picture, in different styles."""
        return float(np.mean([_mean(self.distance, *pair) for pair in combinations(variants, 2)]))


def standard_measures(device: torch.device) -> Measures:
    try:
        inception = fid.FrechetInceptionDistance().inception.to(device)
        # torchmetrics ships a file in the format that PyTorch now opens only when it is trusted.
        trusting = mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")
        with trusting, warnings.catch_warnings(action="ignore"):
            lpips = lpip.LearnedPerceptualImagePatchSimilarity("alex").to(device)
    except OSError as error:
        raise ValueError(
            f"cannot download the weights of FID and LPIPS ({error}): give --features dinov2"
        ) from error

    @torch.no_grad()
    def features(pictures: Pictures) -> Tensor:
        images = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)
        return torch.cat([inception(chunk.to(device)).cpu() for chunk in images.split(CHUNK)])

    return Measures("FID", features, "LPIPS", lambda a, b: lpips(a.to(device), b.to(device)))


def dino_measures() -> Measures:
    return Measures("FD-DINOv2", None, "L1 diversity", lambda a, b: 127.5 * (a - b).abs().mean())


class _Given(nn.Identity):
    """Stands in for the metric's network, so that features are computed once."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.num_features = width


def frechet_distance(real: Tensor, other: Tensor) -> float | None:
    if min(len(real), len(other)) < 2:
        return None
    metric = fid.FrechetInceptionDistance(_Given(real.shape[1]))
    metric.update(real, real=True)
    metric.update(other, real=False)
    return float(metric.compute())


def psnr(first: Pictures, second: Pictures) -> float:
    def mean(a: Tensor, b: Tensor) -> Tensor:
        each = functional.peak_signal_noise_ratio(a, b, 2.0, reduction="none", dim=(1, 2, 3))
        return each.clamp(max=MAX_PSNR).mean()

    return _mean(mean, first, second)


def ssim(first: Pictures, second: Pictures) -> float:
    def mean(a: Tensor, b: Tensor) -> Tensor:
        return functional.structural_similarity_index_measure(a + 1, b + 1, data_range=2.0)

    return _mean(mean, first, second)


@torch.no_grad()
def _mean(measure: Callable[[Tensor, Tensor], Tensor], first: Pictures, second: Pictures) -> float:
    total = 0.0
    for start in range(0, len(first), CHUNK):
        a, b = (to_tensor(pictures[start : start + CHUNK]) for pictures in (first, second))
        total += float(measure(a, b)) * len(a)
    return total / len(first)
