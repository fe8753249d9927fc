"""The stage that teaches a face model to follow sentences. It needs no pictures."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dmit_core.checkpoint import Tensors
from dmit_core.data.dataset import Dataset
from dmit_core.data.wordings import Wordings
from dmit_core.faces import FACE_GROUPS
from dmit_core.interpreter import Interpreter
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import Schedule
from dmit_core.training.sentences import open_encoder
from dmit_core.training.stage import Stage

TOKENS = 28  # longer sentences are drawn again
SMOOTHING = 0.02


class InterpreterBatch(NamedTuple):
    ids: Tensor
    mask: Tensor
    choices: Tensor  # for each group: 0 to leave it alone, or else its domain's place from 1


class InterpreterStage(Stage):
    def __init__(self, _: Dataset, schedule: Schedule, machine: Machine) -> None:
        super().__init__(machine)
        encoder, self._tokenizer = open_encoder()
        self._encode = encoder.to(machine.device).__call__  # not a module, so it is not saved
        self._wordings, self._batch, self.draw = Wordings(), schedule.batch, self._draw
        self.result = Interpreter().to(machine.device)
        self.optimisers = [
            torch.optim.AdamW(self.parameters(), schedule.learning_rate, weight_decay=0.1)
        ]

    def losses(self, batch: InterpreterBatch) -> Tensors:
        with self.machine.autocast():
            tokens = self._encode(batch.ids, batch.mask).last_hidden_state
        groups = self.result(tokens.float(), batch.mask[..., None].float())
        return {
            name: F.cross_entropy(logits, choices, label_smoothing=SMOOTHING)
            for name, logits, choices in zip(FACE_GROUPS, groups, batch.choices.T, strict=True)
        }

    def _draw(self, rng: np.random.Generator) -> InterpreterBatch:
        ids, choices = list[list[int]](), []
        while len(ids) < self._batch:
            sentence, domains = self._wordings.draw(rng)
            if len(own := self._tokenizer(sentence)["input_ids"]) <= TOKENS:
                ids.append(own + [0] * (TOKENS - len(own)))
                choices.append([_choice(members, domains) for members in FACE_GROUPS.values()])
        padded = torch.tensor(ids)
        return InterpreterBatch(padded, (padded > 0).long(), torch.tensor(choices))


def _choice(members: list[str], domains: list[str]) -> int:
    return next((place for place, name in enumerate(members, 1) if name in domains), 0)
