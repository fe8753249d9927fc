"""The resumable loop that every stage of training runs in."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from dmit_core.checkpoint import Tensors, load_checkpoint, save_checkpoint, under
from dmit_core.training.recipe import Schedule

SAVE_SECONDS = 60


class Stage(nn.Module, ABC):
    """Networks and the optimisers that train them. `result` is the network to export."""

    result: nn.Module
    optimisers: list[torch.optim.Optimizer]

    @abstractmethod
    def step(self, index: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Train on one batch, and return the losses."""


def train(stage: Stage, schedule: Schedule, path: Path, description: dict[str, Any]) -> None:
    """Train up to `schedule.steps`, going on from the checkpoint at `path` if there is one."""
    start = _restore(stage, path) if path.exists() else 0
    saved_at = time.monotonic()
    history = defaultdict(list)
    steps = range(start, schedule.steps)
    for index in tqdm(steps, path.stem, schedule.steps, initial=start, disable=None):
        # Seeding by the step makes a resumed run equal an unbroken one.
        rng = np.random.default_rng([schedule.seed, index])
        torch.manual_seed(rng.integers(2**63))
        for optimiser in stage.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * min(1, 2 * (1 - index / schedule.steps))
        for name, loss in stage.step(index, rng).items():
            if not loss.isfinite():
                raise FloatingPointError(f"the {name} loss is {loss.item()} at step {index}")
            history[name].append(loss.item())
        if time.monotonic() - saved_at > SAVE_SECONDS or index == steps[-1]:
            save_checkpoint(path, _state(stage), {**description, "step": index + 1})
            means = " ".join(f"{name} {np.mean(losses):.3f}" for name, losses in history.items())
            tqdm.write(f"{path.stem} step {index + 1}: {means}")
            saved_at = time.monotonic()
            history.clear()


def _state(stage: Stage) -> Tensors:
    state = dict(stage.state_dict())
    for number, optimiser in enumerate(stage.optimisers):
        for weight, moments in optimiser.state_dict()["state"].items():
            state |= {f"optimiser{number}.{weight}.{name}": v for name, v in moments.items()}
    return state


def _restore(stage: Stage, path: Path) -> int:
    tensors, description = load_checkpoint(path)
    try:
        stage.load_state_dict({k: v for k, v in tensors.items() if not k.startswith("optimiser")})
    except RuntimeError as error:
        raise ValueError(f"{path} holds another network than the recipe's") from error
    for number, optimiser in enumerate(stage.optimisers):
        weights = optimiser.param_groups[0]["params"]
        moments: dict[int, Tensors] = defaultdict(dict)
        for key, value in under(f"optimiser{number}.", tensors).items():
            position, name = key.split(".")
            weight = weights[int(position)]
            # Fused Adam walks memory, so a moment needs its weight's own layout.
            moments[int(position)][name] = (
                value if name == "step" else torch.empty_like(weight).copy_(value)
            )
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    return int(description["step"])
