"""Time training steps beside a plain eager FP32 loop over the same objective, taking turns."""

import argparse
import os
import sys
from collections.abc import Callable
from itertools import count
from typing import Any

import torch
from torch import nn

from benchmarks.__main__ import time_in_turns
from dmit_core.checkpoint import Tensors
from dmit_core.console import add_data_arguments, recipe_changes, run_command
from dmit_core.data.dataset import Dataset
from dmit_core.data.layouts import open_data
from dmit_core.training.loop import load_steps
from dmit_core.training.machine import Machine, choose_machine
from dmit_core.training.recipe import Recipe, load_recipe
from dmit_core.training.sentences import fit_encoding
from dmit_core.training.translator import TranslatorStage

TARGET = 2.0
PLAIN, LOADING = "plain: eager, FP32, NCHW, default Adam", "loading alone"
WARM_STEPS = 2


class PlainMachine(Machine):
    """PyTorch as it comes."""

    def place(self, network: nn.Module) -> None:
        network.to(self.device)

    def receive(self, batch: Any) -> Any:
        return super().receive(type(batch)(*(tensor.contiguous() for tensor in batch)))

    def repeated(self, work: Callable[[Any], Tensors]) -> Callable[[Any], Tensors]:
        return work


def build_stage(data: Dataset, recipe: Recipe, machine: Machine) -> TranslatorStage:
    assert recipe.translator
    torch.manual_seed(0)
    text = None if data.groups else fit_encoding(data, recipe.translator.network.domain_dim)
    stage = TranslatorStage(data, recipe, machine, text)
    if isinstance(machine, PlainMachine):
        stage.optimisers = [
            torch.optim.Adam(group["params"], group["lr"], group["betas"])
            for optimiser in stage.optimisers
            for group in optimiser.param_groups
        ]
    return stage


def stepper(stage: TranslatorStage, *, learns: bool = True) -> Callable[[], Any]:
    """Loads a batch, takes a step and waits for its losses, as the training loop does."""
    steps = zip(count(), load_steps(stage, 0, range(1 << 30)))

    def step() -> None:
        index, (_, batch) = next(steps)
        if learns:
            torch.stack(list(stage.step(index, batch).values())).tolist()

    for _ in range(WARM_STEPS):
        step()
    return step


def measure(args: argparse.Namespace) -> None:
    recipe = load_recipe(args.recipe, recipe_changes(args))
    if not recipe.translator:
        raise ValueError("the recipe has no translator")
    data = open_data(args.data, recipe.data, recipe.size).partition("train").checked()
    ours = choose_machine(args.device, "auto")
    machines = {PLAIN: PlainMachine(ours.device), f"default: {ours.precision}": ours}
    if not args.no_compile:
        machines["--compile"] = choose_machine(args.device, "auto", compiled=True)
    stages = {name: build_stage(data, recipe, machine) for name, machine in machines.items()}
    runs = {name: stepper(stage) for name, stage in stages.items()}
    runs[LOADING] = stepper(list(stages.values())[-1], learns=False)
    seconds = time_in_turns(runs, args.rounds)

    on_gpu = ours.device.type == "cuda"
    where = torch.cuda.get_device_name() if on_gpu else f"{os.cpu_count()} logical cores"
    print(f"{args.recipe}: {where}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    print(f"{'':40}{'samples/s':>10}{'× plain':>9}")
    for name, taken in seconds.items():
        print(f"{name:40}{recipe.translator.batch / taken:10.2f}{seconds[PLAIN] / taken:9.2f}")
    fastest = min(seconds[name] for name in stages)
    if seconds[PLAIN] / fastest < TARGET:
        raise ValueError(f"training is under {TARGET:g} times as fast as the plain loop")
    if seconds[LOADING] > fastest:
        raise ValueError("loading is the bottleneck")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    parser.add_argument("recipe")
    add_data_arguments(parser)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-compile", action="store_true", help="leave out the slow start")
    args = parser.parse_args(argv)
    return run_command(lambda: measure(args))


if __name__ == "__main__":
    sys.exit(main())
