"""The resumable loop that every stage of training runs in."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from dmit_core.checkpoint import Tensors, load_checkpoint, save_checkpoint
from dmit_core.training import distributed
from dmit_core.training.crops import to_bytes
from dmit_core.training.recipe import Schedule
from dmit_core.training.report import Report
from dmit_core.training.stage import Stage

log = logging.getLogger(__name__)

SAVE_SECONDS = 60.0
UNREAD_STEPS = 10  # on a GPU, which stands idle each time that its losses are read


class Steps(Dataset[tuple[int, Any]]):
    """Each step's seed and batch. They depend on its number alone, so a run can resume exactly."""

    def __init__(self, draw: Callable[[np.random.Generator], Any], seed: int) -> None:
        self.draw, self.seed, self.rank = draw, seed, distributed.rank()

    def __getitem__(self, index: int) -> tuple[int, Any]:
        rng = np.random.default_rng([self.seed, index, self.rank])
        seed, batch = int(rng.integers(2**63)), self.draw(rng)
        if get_worker_info():  # bytes pass between processes four times as fast
            batch = type(batch)(*(to_bytes(t) if t.ndim == 4 else t for t in batch))
        return seed, batch


def load_steps(stage: Stage, seed: int, steps: range) -> DataLoader[tuple[int, Any]]:
    workers, on_gpu = stage.machine.workers, stage.machine.device.type == "cuda"
    return DataLoader(
        Steps(stage.draw, seed), None, sampler=steps, num_workers=workers, pin_memory=on_gpu
    )


def train(
    stage: Stage,
    schedule: Schedule,
    path: Path,
    description: dict[str, Any],
    *,
    deadline: float = math.inf,
    save_seconds: float = SAVE_SECONDS,
    tensorboard: bool = False,
) -> bool:
    """Go on from the checkpoint at `path`, if there is one. False if time ran out first."""
    start = _resume(stage, path, description) if path.exists() else 0
    _check_agreement(stage, start, "do not start alike: every machine needs the run's folder")
    if start >= schedule.steps:
        if not path.exists():
            _save(stage, path, description, 0)
        return True
    steps, saved_at = range(start, schedule.steps), time.monotonic()
    unread: dict[int, Tensors] = {}
    most_unread = UNREAD_STEPS if stage.machine.device.type == "cuda" else 1
    with Report(path, steps, schedule.batch, tensorboard=tensorboard) as report:
        for index, (seed, batch) in zip(
            steps, load_steps(stage, schedule.seed, steps), strict=True
        ):
            torch.manual_seed(seed)
            for optimiser in stage.optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = optimiser.defaults["lr"] * min(1, 2 * (1 - index / steps.stop))
            unread[index] = stage.step(index, batch)
            if len(unread) < most_unread and index != steps[-1]:
                continue
            _read_losses(unread, report, path)
            unread.clear()
            # Every process has to save and stop at the same step.
            now = time.monotonic()
            clocks = torch.tensor([now - saved_at >= save_seconds, now >= deadline])
            due, late = distributed.average(clocks.to(stage.machine.device).float()).tolist()
            if due or late or index == steps[-1]:
                _save(stage, path, description, index + 1)
                report.saved(index + 1, stage.preview)
                saved_at = time.monotonic()
            if late and index != steps[-1]:
                return False
    return True


def _read_losses(steps: dict[int, Tensors], report: Report, path: Path) -> None:
    table = torch.stack([torch.stack(list(losses.values())) for losses in steps.values()])
    for (index, names), row in zip(steps.items(), distributed.average(table).tolist(), strict=True):
        losses = dict(zip(names, row, strict=True))
        for name, value in losses.items():
            if not math.isfinite(value):
                raise _not_finite(f"the {name} loss is {value} at step {index}", path)
        report.step(index + 1, losses)


def _not_finite(cause: str, path: Path) -> FloatingPointError:
    kept = f"{path} keeps the last good weights" if path.exists() else "nothing was saved"
    return FloatingPointError(f"{cause}; {kept}. Try a lower learning rate, or --precision fp32")


def _check_agreement(stage: Stage, step: int, complaint: str) -> None:
    distributed.share_buffers(stage)
    sums = torch.stack([weight.detach().double().sum() for weight in stage.parameters()])
    if not distributed.agree(torch.cat([sums, sums.new_tensor([step])])):
        raise ValueError(f"the processes {complaint}")


def _save(stage: Stage, path: Path, description: dict[str, Any], step: int) -> None:
    # A gradient can overflow in a step whose losses are finite.
    if not torch.stack([weight.isfinite().all() for weight in stage.parameters()]).all():
        raise _not_finite(f"a weight is not finite after step {step - 1}", path)
    _check_agreement(stage, step, f"have different weights at step {step}")
    if distributed.rank() == 0:
        save_checkpoint(path, stage.snapshot(), {**description, "step": step})


def _resume(stage: Stage, path: Path, description: dict[str, Any]) -> int:
    tensors, saved = load_checkpoint(path)
    if list(saved["groups"].items()) != list(description["groups"].items()):
        raise ValueError(f"{path} was trained on other domains: give another output folder")
    try:
        stage.restore(tensors)
    except RuntimeError as error:
        raise ValueError(
            f"{path} holds other networks than the recipe's: give another output folder"
        ) from error
    log.info("resuming %s from step %d", path, saved["step"])
    return int(saved["step"])
