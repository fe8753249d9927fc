"""The stage that trains the parser."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dmit_core.checkpoint import Tensors
from dmit_core.data.celebamask import FRAME
from dmit_core.data.dataset import Dataset
from dmit_core.faces import PARTS, View
from dmit_core.pretrained import download_resnet18
from dmit_core.retouch.parser import Parser
from dmit_core.training.crops import to_tensor
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import Schedule
from dmit_core.training.retouch.occluders import occlude
from dmit_core.training.retouch.views import Portrait, chances, degrade
from dmit_core.training.stage import Stage

WINDOW = View(0.5 - 56 / 112, 0.05, 112, 112, 128)
RARE = {"hat": 4, "bald": 5, "gray-hair": 2, "glasses": 2, "black-hair": 1.5}
SIDE = 128  # of the picture, before it is extended
OCCLUDED_SHARE = 0.25
PRETRAINED = {"conv1": "conv1", "bn1": "bn1", "layer1.0": "layer1.1"} | {
    name: name for name in ("layer2.0", "layer3.0")
}


class ParserBatch(NamedTuple):
    views: Tensor
    parts: Tensor


class ParserStage(Stage):
    def __init__(self, faces: Dataset, schedule: Schedule, machine: Machine) -> None:
        super().__init__(machine)
        self.draw = ParserSampler(faces, schedule.batch).draw
        self.result = Parser()
        weights = faces.backbone or download_resnet18()
        for theirs, ours in PRETRAINED.items():
            own = {
                k.removeprefix(f"{theirs}."): v for k, v in weights.items() if k.startswith(theirs)
            }
            self.result.get_submodule(ours).load_state_dict(own)
        machine.place(self)
        self.optimisers = [torch.optim.AdamW(self.parameters(), schedule.learning_rate, fused=True)]

    def losses(self, batch: ParserBatch) -> Tensors:
        with self.machine.autocast():
            logits = self.result(batch.views).float()
        # Each logit answers for four pixels, so it learns how much of them a part covers.
        shares = F.avg_pool2d((batch.parts[:, None] == self._classes(logits)).float(), 2)
        return {"parts": -(shares * logits.log_softmax(1)).sum(1).mean()}

    @staticmethod
    def _classes(like: Tensor) -> Tensor:
        return torch.arange(len(PARTS), device=like.device)[:, None, None]


class ParserSampler:
    def __init__(self, faces: Dataset, batch: int) -> None:
        self.faces, self.batch, self.chances = faces, batch, chances(faces, RARE)

    def draw(self, rng: np.random.Generator) -> ParserBatch:
        chosen = rng.choice(len(self.faces), self.batch, p=self.chances)
        views = [self._view(index, rng) for index in chosen]
        pictures = [degrade(view.picture, rng, 1.3) for view in views]
        maps = np.stack([view.parts for view in views]).astype(np.int16)
        return ParserBatch(to_tensor(pictures), torch.from_numpy(maps))

    def _view(self, index: int, rng: np.random.Generator) -> Portrait:
        """The pictures end at the chin and close beside the head, and hair in real ones goes on."""
        whole = Portrait.of(self.faces, index, rng.random() < 0.5)
        small = cv2.resize(whole.picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        x, y = np.meshgrid(*(np.arange(side) + 0.5 - side / 2 for side in WINDOW.size))
        step = np.exp(complex(rng.normal(0, 0.13), rng.normal(0, 0.1))) / WINDOW.scale / FRAME[2]
        points = step * (x + 1j * y) + complex(rng.normal(0.5, 0.1), rng.uniform(0.4, 0.75))
        across, down = _folded(points.real, 0.14, 0.14, rng), _folded(points.imag, 0.04, 0.06, rng)
        side = len(whole.parts)
        across = np.where(points.imag < 0, across / 8, across)  # above the head is only backdrop
        maps = SIDE * across - 0.5, SIDE * down - 0.5
        view = Portrait(
            np.asarray(cv2.remap(small, *maps, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)),
            whole.parts[(side * down).astype(int), (side * across).astype(int)],
        )
        if rng.random() < OCCLUDED_SHARE:
            centre = complex(*np.multiply(WINDOW.size, rng.uniform(0.15, 0.75, 2)))
            other = self.faces.picture(int(rng.integers(len(self.faces))))
            view = occlude(view, centre, WINDOW.scale, other, rng)
        return view


def _folded(
    places: np.ndarray, before: float, after: float, rng: np.random.Generator
) -> np.ndarray:
    """Past either end of 0..1, goes to and fro over a margin of that end, stretched."""
    pace = rng.uniform(0.3, 1)
    low = before - abs((-places * pace) % (2 * before) - before)
    high = 1 - after + abs(((places - 1) * pace) % (2 * after) - after)
    folded = np.where(places < 0, low, np.where(places > 1, high, places))
    return folded.clip(0, 0.9999).astype(np.float32)
