"""The stage that trains the face reader. It learns alignment from crops misplaced on purpose."""

import logging
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dmit_core.checkpoint import Tensors
from dmit_core.data.celeba import LANDMARKS_LIST
from dmit_core.data.dataset import Dataset, Picture
from dmit_core.reader import POSE_UNIT, FaceReader
from dmit_core.training.crops import Pose, crop, random_pose, to_tensor, vary
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import ReaderRecipe
from dmit_core.training.stage import Stage

log = logging.getLogger(__name__)

NOT_FACE_SHARE = 0.25
USUAL_TURN = 0.1  # for a face that the list of landmarks leaves out


class ReaderBatch(NamedTuple):
    crops: Tensor  # the faces first
    labels: Tensor  # of the faces alone
    poses: Tensor
    turns: Tensor


class ReaderStage(Stage):
    def __init__(self, faces: Dataset, recipe: ReaderRecipe, size: int, machine: Machine) -> None:
        super().__init__(machine)
        self.draw = ReaderSampler(faces, recipe, size).draw
        self.result = FaceReader(len(faces.domains), size, recipe.width, recipe.shrink)
        machine.place(self)
        self.optimisers = [
            torch.optim.AdamW(self.parameters(), recipe.learning_rate, weight_decay=0.1, fused=True)
        ]

    def losses(self, batch: ReaderBatch) -> Tensors:
        with self.machine.autocast():
            attributes, pose, face = (output.float() for output in self.result(batch.crops))
        count = len(batch.labels)
        is_face = (torch.arange(len(face), device=face.device) < count).float()
        return {
            "attributes": 3 * F.binary_cross_entropy_with_logits(attributes[:count], batch.labels),
            "pose": 2 * F.l1_loss(pose[:count, :4], batch.poses) / POSE_UNIT,
            "turn": 0.5 * F.mse_loss(pose[:count, 4], batch.turns) / POSE_UNIT**2,
            "face": F.binary_cross_entropy_with_logits(face[:, 0], is_face),
        }


class ReaderSampler:
    def __init__(self, faces: Dataset, recipe: ReaderRecipe, size: int) -> None:
        self.faces, self.recipe, self.size = faces, recipe, size
        turns = [example.turn for example in faces.examples]
        if not (known := any(turn is not None for turn in turns)):
            log.warning(
                "there is no %s.txt, so edits will not fade on turned heads", LANDMARKS_LIST
            )
        self.turns = torch.tensor([USUAL_TURN * known if t is None else t for t in turns])

    def draw(self, rng: np.random.Generator) -> ReaderBatch:
        chosen = rng.integers(len(self.faces), size=self.recipe.batch)
        count = len(chosen) - int(len(chosen) * NOT_FACE_SHARE)
        # Rough crops, as a detector gives them, and near ones, as a second look gets them.
        poses = [random_pose(rng, self.recipe.pose_spread * rng.uniform(0.1, 1.3)) for _ in chosen]
        poses[count::2] = [_missed_pose(rng) for _ in chosen[count::2]]
        crops = [self._crop(face, pose, rng) for face, pose in zip(chosen, poses, strict=True)]
        crops[count + 1 :: 2] = [_likeness(face, rng) for face in crops[count + 1 :: 2]]
        labels = torch.from_numpy(self.faces.labels[chosen[:count]])
        true_poses, turns = (
            torch.tensor(poses[:count]).float(),
            self.turns[torch.from_numpy(chosen[:count])],
        )
        return ReaderBatch(to_tensor(crops), labels, true_poses, turns)

    def _crop(self, index: int, pose: Pose, rng: np.random.Generator) -> Picture:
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


def _likeness(face: Picture, rng: np.random.Generator) -> Picture:
    """What a detector takes for a face and is none: a print, a stencil, a pattern of blots."""
    grey = cv2.GaussianBlur(face[..., 1], (0, 0), rng.uniform(0.7, 4))
    if rng.random() < 0.5:
        blots = cv2.resize(rng.normal(0, 30, (8, 8)), grey.shape, interpolation=cv2.INTER_CUBIC)
        grey = grey + blots
    ink = grey > np.quantile(grey, rng.uniform(0.2, 0.7))
    dark, light = (rng.uniform(*ends) + rng.normal(0, 12, 3) for ends in ((10, 110), (120, 250)))
    printed = np.where(ink[..., None], light, dark).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.GaussianBlur(printed, (0, 0), rng.uniform(0.4, 1.5)))
