import numpy as np
import pytest
import torch

from benchmarks import training
from dmit_core.data.layouts import open_data
from dmit_core.training.recipe import load_recipe
from tests.dmit_core.helpers import CPU, NARROW

SMALL = NARROW | {"size": 32, "translator.critic": "paper", "translator.batch": 4}


def test_the_plain_loop_learns_what_the_trainer_learns(folders):
    recipe, histories = load_recipe("folders", SMALL), []
    data = open_data(folders, recipe.data, 32).partition("train")
    for machine in (CPU, training.PlainMachine(CPU.device)):
        stage = training.build_stage(data, recipe, machine)
        histories.append([stage.step(i, stage.draw(np.random.default_rng(i))) for i in range(3)])
    torch.testing.assert_close(*histories, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(("seconds", "status"), [(1.0, 0), (1.1, 1)])
def test_the_benchmark_holds_training_to_its_target(folders, monkeypatch, capsys, seconds, status):
    def clock(runs, rounds):
        return dict(zip(runs, (2.0, seconds, 0.1), strict=True))

    monkeypatch.setattr(training, "time_in_turns", clock)
    settings = [f"--set={key}={value}" for key, value in SMALL.items()]
    command = ["folders", "--data", str(folders), "--no-compile", "--device", "cpu", *settings]
    assert training.main(command) == status
    assert capsys.readouterr().out.splitlines()[2].split()[-2:] == ["2.00", "1.00"]
