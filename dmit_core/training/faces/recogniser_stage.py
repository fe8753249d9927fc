"""The stage that trains the recogniser, on pairs of pictures of one person."""

from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.checkpoint import Tensors, under
from dmit_core.data.celebamask import IDENTITIES
from dmit_core.data.dataset import Dataset, Picture
from dmit_core.pretrained import download_resnet18
from dmit_core.recogniser import EMBEDDING_DIM, FACE, Recogniser
from dmit_core.training.crops import Pose, relight, to_tensor
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import Schedule
from dmit_core.training.retouch.views import cut_view
from dmit_core.training.stage import Stage

PRETRAINED = "conv1", "bn1", "layer1.0", "layer2.0", "layer2.1", "layer3.0"
SCALE, MARGIN = 30.0, 0.25  # of CosFace (Wang et al., 2018)
PAIR_SCALE = 18.0
MISALIGNMENT = 0.012, 0.012, 0.035, 0.04  # about the reader's, as a `Pose`


class RecogniserBatch(NamedTuple):
    faces: Tensor  # rows 0 and 1 show one person, rows 2 and 3 another, and so on
    people: Tensor


class RecogniserStage(Stage):
    def __init__(self, faces: Dataset, schedule: Schedule, machine: Machine) -> None:
        super().__init__(machine)
        sampler = RecogniserSampler(faces, schedule.batch // 2)
        self.draw, self.result = sampler.draw, Recogniser()
        weights = faces.backbone or download_resnet18()
        for name in PRETRAINED:
            self.result.get_submodule(name).load_state_dict(under(f"{name}.", weights))
        for stem in (self.result.conv1, self.result.bn1):  # its gradient would be a third of a step
            stem.requires_grad_(False)
        self.centres = nn.Parameter(0.05 * torch.randn(len(sampler.people), EMBEDDING_DIM))
        machine.place(self)
        self.optimisers = [
            torch.optim.AdamW(
                self.parameters(), schedule.learning_rate, weight_decay=0.1, fused=True
            )
        ]

    def losses(self, batch: RecogniserBatch) -> Tensors:
        with self.machine.autocast():
            embeddings = self.result(batch.faces)
            cosines = (embeddings @ F.normalize(self.centres).T).float()
        own = batch.people[:, None]
        cosines = cosines.scatter(1, own, cosines.gather(1, own) - MARGIN)
        rows = torch.arange(len(own), device=own.device)
        pairs = (embeddings @ embeddings.T).masked_fill(rows[:, None] == rows, -9.0)
        return {
            "person": F.cross_entropy(SCALE * cosines, batch.people),
            "pair": F.cross_entropy(PAIR_SCALE * pairs, rows ^ 1),
        }


class RecogniserSampler:
    def __init__(self, faces: Dataset, pairs: int) -> None:
        pictures = defaultdict(list)
        for index, example in enumerate(faces.examples):
            if example.pair:
                pictures[example.pair].append(index)
        if len(pictures) < pairs:
            raise ValueError(
                f"a batch needs {pairs} people, and the data names {len(pictures)}:"
                f" put CelebA's {IDENTITIES} beside the labels"
            )
        self.faces, self.pairs, self.people = faces, pairs, list(pictures.values())
        counts = np.array([len(own) for own in self.people]) - 0.5
        self.chances = counts / counts.sum()

    def draw(self, rng: np.random.Generator) -> RecogniserBatch:
        people = rng.choice(len(self.people), self.pairs, replace=False, p=self.chances)
        chosen = [np.resize(rng.permutation(self.people[person]), 2) for person in people]
        views = [self._view(index, rng) for index in np.concatenate(chosen).tolist()]
        return RecogniserBatch(to_tensor(views), torch.from_numpy(people.repeat(2)))

    def _view(self, index: int, rng: np.random.Generator) -> Picture:
        view = cut_view(self.faces.picture(index), FACE, Pose(*rng.normal(0, MISALIGNMENT)))
        if rng.random() < 0.5:
            view = np.asarray(cv2.flip(view, 1))
        if rng.random() < 0.25:  # as a small face in a clip is
            view = np.asarray(cv2.GaussianBlur(view, (0, 0), rng.uniform(0.4, 1.6)))
        if rng.random() < 0.08:
            view = np.repeat(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)[..., None], 3, axis=2)
        view = relight(view, rng, 0.2)
        if rng.random() < 0.4:
            width, height = (rng.uniform(0.15, 0.5, 2) * FACE.size).astype(int)
            x, y = rng.integers(FACE.width - width), rng.integers(FACE.height - height)
            view[y : y + height, x : x + width] = rng.integers(0, 256, 3)
        return view
