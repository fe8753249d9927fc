"""The stage that trains the lip tracer."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dmit_core.checkpoint import Tensors
from dmit_core.data.dataset import Dataset
from dmit_core.faces import BARE_FACE, LIPS, View
from dmit_core.retouch.lips import (
    EDGES,
    LOWER_FACE,
    POINTS,
    STRIDE,
    LipTracer,
    centres,
    expected_points,
    expected_rows,
)
from dmit_core.training.crops import Pose, to_tensor
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import Schedule
from dmit_core.training.retouch.occluders import occlude
from dmit_core.training.retouch.outlines import trace
from dmit_core.training.retouch.views import Portrait, chances, degrade
from dmit_core.training.stage import Stage

# The network is convolutional, so it can learn from windows that are smaller than its view.
WINDOW = View(0.5 - 56 / 256, 0.735 - 48 / 256, LOWER_FACE.scale, 112, 96)
RARE = {"beard": 2, "no-smile": 1.5, "black-hair": 1.5}
FINER = 2  # the masks' pixels to one of the window's
OCCLUDED_SHARE, ROAMING_SHARE = 0.25, 0.2


class LipsBatch(NamedTuple):
    views: Tensor
    edges: Tensor  # (N, EDGES, columns)
    known_edges: Tensor  # (N, 1, columns)
    points: Tensor  # (N, POINTS, 2)
    known_points: Tensor  # (N, 1)
    bare: Tensor  # (N, rows, columns)
    lips: Tensor


class LipsStage(Stage):
    def __init__(self, faces: Dataset, schedule: Schedule, machine: Machine) -> None:
        super().__init__(machine)
        self.draw = LipsSampler(faces, schedule.batch).draw
        self.result = LipTracer()
        machine.place(self)
        self.optimisers = [torch.optim.AdamW(self.parameters(), schedule.learning_rate, fused=True)]

    def losses(self, batch: LipsBatch) -> Tensors:
        with self.machine.autocast():
            maps = self.result(batch.views)
        y, x = (centres(cells, maps.edges) for cells in maps.edges.shape[2:])
        # The distance of the mean gives precision, and the mean distance keeps each peak single.
        spread = (maps.edges.softmax(2) * (y[:, None] - batch.edges[:, :, None]).abs()).sum(2)
        edges = (expected_rows(maps.edges) - batch.edges).abs() + spread / 2
        across, down = batch.points[..., None, None].unbind(2)
        distances = ((x - across).abs() + (y[:, None] - down).abs()).flatten(2)
        spread = (maps.points.flatten(2).softmax(2) * distances).sum(2)
        points = (expected_points(maps.points) - batch.points).abs().sum(2) + spread / 2
        return {
            "edges": (edges * batch.known_edges).mean(1).sum() / (batch.known_edges.sum() + 1),
            "points": 0.3 * (points * batch.known_points).mean(),
            "bare": 4 * F.binary_cross_entropy_with_logits(maps.bare[:, 0], batch.bare),
            "lips": 8 * F.binary_cross_entropy_with_logits(maps.lips[:, 0], batch.lips),
        }


class LipsSampler:
    def __init__(self, faces: Dataset, batch: int) -> None:
        self.faces, self.batch, self.chances = faces, batch, chances(faces, RARE)

    def draw(self, rng: np.random.Generator) -> LipsBatch:
        chosen = rng.choice(len(self.faces), self.batch, p=self.chances)
        pictures, *labels = zip(*(self._example(index, rng) for index in chosen), strict=True)
        tensors = (torch.from_numpy(np.array(values, np.float32)) for values in labels)
        return LipsBatch(to_tensor(pictures), *tensors)

    def _example(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        roams = rng.random() < ROAMING_SHARE  # to the eyes, the ears and the neck
        x, y = rng.uniform(-1, 1, 2) * ((0.14, 0.15) if roams else (0.07, 0.05))
        pose = Pose(x, y, rng.normal(0, 0.08), rng.normal(0, 0.07))
        view = Portrait.of(self.faces, index, rng.random() < 0.5).cut(WINDOW, pose, FINER)
        cell, columns = FINER * STRIDE, WINDOW.width // STRIDE
        edges, known = np.zeros((EDGES, columns)), np.zeros((1, columns))
        points = np.zeros((POINTS, 2))
        if not roams and (outline := trace(view.parts)):
            edges = outline.edges.reshape(EDGES, columns, cell).mean(2) / FINER
            known[0], points = outline.inside.reshape(columns, cell).all(1), outline.points / FINER
        if rng.random() < OCCLUDED_SHARE:
            centre = complex(*np.multiply(WINDOW.size, rng.normal((0.5, 0.6), 0.2)))
            other = self.faces.picture(int(rng.integers(len(self.faces))))
            view = occlude(view, centre, WINDOW.scale, other, rng)
        bare, lips = (
            np.isin(view.parts, chosen).reshape(-1, cell, columns, cell).mean((1, 3))
            for chosen in (BARE_FACE, LIPS)
        )
        seen = known * (lips.sum(0) > 0.5)
        is_whole = np.array([seen.sum() > 0.8 * known.sum()])
        return degrade(view.picture, rng, 2.2), edges, seen, points, is_whole, bare, lips
