"""What a run shows of itself: a progress bar, a line and a sample grid at each save, and curves."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from dmit_core.data.dataset import Picture
from dmit_core.training import distributed

log = logging.getLogger(__name__)

CURVE_STEPS = 10


class Report(ExitStack):
    """Only the first process reports."""

    def __init__(self, checkpoint: Path, steps: range, batch: int, *, tensorboard: bool) -> None:
        super().__init__()
        self.name, self.folder, self.silent = checkpoint.stem, checkpoint.parent, distributed.rank()
        self.samples = batch * distributed.processes()
        self.history = defaultdict[str, list[float]](list)
        self.since = steps.start, time.monotonic()
        self.curves: Any = None
        if tensorboard and not self.silent:
            from torch.utils.tensorboard import SummaryWriter

            # Steps that a killed run logged after its last save are taken again.
            folder = self.folder / "tensorboard" / self.name
            self.curves = self.enter_context(SummaryWriter(folder, purge_step=steps.start + 1))
        hidden = True if self.silent else None  # None shows it on a terminal alone
        bar = tqdm(desc=self.name, total=steps.stop, initial=steps.start, disable=hidden)
        self.bar = self.enter_context(bar)

    def step(self, step: int, losses: dict[str, float]) -> None:
        self.bar.update()
        for name, loss in losses.items():
            self.history[name].append(loss)
            if self.curves and step % CURVE_STEPS == 0:
                self.curves.add_scalar(name, np.mean(self.history[name][-CURVE_STEPS:]), step)

    def saved(self, step: int, preview: Callable[[], Picture | None]) -> None:
        if not self.silent:
            speed = (step - self.since[0]) * self.samples / (time.monotonic() - self.since[1])
            means = " ".join(f"{name} {np.mean(v):.3f}" for name, v in self.history.items())
            log.info("%s step %d, %.1f samples/s: %s", self.name, step, speed, means)
            if (grid := preview()) is not None:
                (self.folder / "samples").mkdir(exist_ok=True)
                Image.fromarray(grid).save(self.folder / "samples" / f"{step:07}.jpg", quality=92)
        self.history.clear()
        self.since = step, time.monotonic()
