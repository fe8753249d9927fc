"""The stage that trains the face reader. It learns alignment from crops misplaced on purpose."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dmit_core.reader import POSE_UNIT, FaceReader
from dmit_core.training.celeba import LabelledFaces
from dmit_core.training.crops import Pose, crop, random_pose, to_tensor, vary
from dmit_core.training.loop import Stage
from dmit_core.training.recipe import ReaderRecipe

NOT_FACE_SHARE = 0.125


class ReaderStage(Stage):
    def __init__(
        self, faces: LabelledFaces, recipe: ReaderRecipe, size: int, device: torch.device
    ) -> None:
        super().__init__()
        self.faces, self.recipe, self.size, self.device = faces, recipe, size, device
        self.result = FaceReader(faces.labels.shape[1], size, recipe.width, recipe.shrink)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimisers = [
            torch.optim.AdamW(self.parameters(), recipe.learning_rate, weight_decay=0.1, fused=True)
        ]

    def step(self, index: int, rng: np.random.Generator) -> dict[str, Tensor]:
        chosen = rng.integers(len(self.faces.paths), size=self.recipe.batch)
        count = len(chosen) - int(len(chosen) * NOT_FACE_SHARE)
        # Rough crops, as a detector gives them, and near ones, as a second look gets them.
        poses = [random_pose(rng, self.recipe.pose_spread * rng.uniform(0.1, 1.3)) for _ in chosen]
        poses[count:] = [_missed_pose(rng) for _ in chosen[count:]]
        crops = [self._crop(face, pose, rng) for face, pose in zip(chosen, poses, strict=True)]
        attributes, pose, face = self.result(to_tensor(crops).to(self.device))

        labels = torch.from_numpy(self.faces.labels[chosen[:count]]).to(self.device)
        true_pose = torch.tensor(poses[:count], dtype=pose.dtype, device=self.device)
        is_face = (torch.arange(len(chosen), device=self.device) < count).float()
        losses = {
            "attributes": 3 * F.binary_cross_entropy_with_logits(attributes[:count], labels),
            "pose": 2 * F.l1_loss(pose[:count, :4], true_pose) / POSE_UNIT,
            "face": F.binary_cross_entropy_with_logits(face[:, 0], is_face),
        }
        self.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        self.optimisers[0].step()
        return losses

    def _crop(self, index: int, pose: Pose, rng: np.random.Generator) -> NDArray[np.uint8]:
        picture = vary(self.faces.picture(index), rng)
        # The smeared edges of a misplaced crop would give its pose away; so move the edges.
        top, side = rng.integers(0, 45), rng.integers(0, 35)
        if rng.random() < 0.7:
            picture = picture[top : picture.shape[0] - top, side : picture.shape[1] - side]
        if rng.random() < 0.05:
            picture = np.repeat(picture[:, :, 1:2], 3, axis=2)
        return crop(picture, pose, self.size)


def _missed_pose(rng: np.random.Generator) -> Pose:
    """A close-up of hair, clothes, background or part of a face, at any angle."""
    direction, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0.25, 0.45)
    x, y = distance * np.cos(direction), distance * np.sin(direction)
    return Pose(x, y, rng.uniform(-1.3, -0.2), rng.uniform(-np.pi, np.pi))
