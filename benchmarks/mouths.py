"""How real an edited mouth looks, on CelebA-HQ faces of 512 pixels."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from dmit_core.evaluation.judge import MODEL
from dmit_core.pretrained import IMAGENET_MEAN, IMAGENET_STD, load_transformer
from engine.support.arrays import Array, Rgb

MOUTH, SEEN_AT = np.s_[306:450, 160:352], (168, 126)
TEETH = np.s_[362:394, 216:296]  # where an aligned smile has them


class MouthFeatures:
    def __init__(self) -> None:
        self._network = load_transformer(MODEL)

    def __call__(self, faces: Sequence[Rgb]) -> Array:
        mouths = np.array(
            [cv2.resize(f[MOUTH], SEEN_AT, None, 0, 0, cv2.INTER_AREA) for f in faces]
        )
        standard = torch.from_numpy((mouths / 255 - IMAGENET_MEAN) / IMAGENET_STD).float()
        chunks = standard.permute(0, 3, 1, 2).split(16)
        return torch.cat([self._network(chunk).pooler_output for chunk in chunks]).double().numpy()


def kernel_distance(ours: Array, theirs: Array) -> float:
    """The unbiased estimate, with the cubic kernel of KID."""

    def mean(a: Array, b: Array) -> float:
        kernel = (a @ b.T / a.shape[1] + 1) ** 3
        return float(kernel[~np.eye(len(a), dtype=bool)].mean() if a is b else kernel.mean())

    return mean(ours, ours) + mean(theirs, theirs) - 2 * mean(ours, theirs)


def fine_detail(picture: Rgb, blur: float) -> Array:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return grey - cv2.GaussianBlur(grey, (0, 0), blur)


def sharpness(faces: Sequence[Rgb]) -> float:
    return float(np.mean([abs(fine_detail(face, 1.5)[TEETH]) for face in faces]))
