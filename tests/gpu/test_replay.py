"""Training replays a CUDA graph, which has to learn what plain steps do."""

import numpy as np
import pytest
import torch

from dmit_core.data.layouts import open_data
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import load_recipe
from dmit_core.training.translator import TranslatorStage
from tests.dmit_core.helpers import NARROW, TINTS, write_tinted


class Unrecorded(Machine):
    def repeated(self, work):
        return work


def test_replayed_steps_equal_plain_ones(gpu, tmp_path):
    for letter, tint in zip("AB", TINTS, strict=True):
        write_tinted(tmp_path / f"train{letter}", tint, 12)
    recipe = load_recipe("seasons-paper", NARROW | {"size": 64})
    data = open_data(tmp_path, recipe.data, 64).partition("train")

    def losses(machine):
        torch.manual_seed(0)
        stage, history = TranslatorStage(data, recipe, machine), []
        for index in range(8):
            torch.manual_seed(index)
            history.append(stage.step(index, stage.draw(np.random.default_rng(index))))
        return [float(step[name]) for step in history for name in ("reconstruction", "cycle", "kl")]

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        replayed, plain = (losses(kind(torch.device("cuda", 0))) for kind in (Machine, Unrecorded))
    assert replayed == pytest.approx(plain, rel=2e-3)
