"""What a run shows of itself: a progress bar, a line and a sample grid at each save, and curves."""

import logging
import math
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
FORECAST_SECONDS = 20.0  # after which it first says how long the stage will take


class Report(ExitStack):
    """Only the first process reports."""

    def __init__(self, checkpoint: Path, steps: range, batch: int, *, tensorboard: bool) -> None:
        super().__init__()
        self.name, self.folder, self.silent = checkpoint.stem, checkpoint.parent, distributed.rank()
        self.samples = batch * distributed.processes()
        self.history = defaultdict[str, list[float]](list)
        self.since = steps.start, time.monotonic()
        self.steps, self.warmed_at, self.has_forecast = steps, 0.0, False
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
        if step == self.steps.start + 1:  # the first step also compiles
            self.warmed_at = time.monotonic()
        elif not self.has_forecast and time.monotonic() - self.warmed_at >= FORECAST_SECONDS:
            self.has_forecast = True
            if not self.silent:
                log.info("%s", self._progress(step))
        for name, loss in losses.items():
            self.history[name].append(loss)
            if self.curves and step % CURVE_STEPS == 0:
                self.curves.add_scalar(name, np.mean(self.history[name][-CURVE_STEPS:]), step)

    def saved(self, step: int, preview: Callable[[], Picture | None]) -> None:
        if not self.silent:
            speed = (step - self.since[0]) * self.samples / (time.monotonic() - self.since[1])
            means = " ".join(f"{name} {np.mean(v):.3f}" for name, v in self.history.items())
            log.info("%s, %.1f samples/s: %s", self._progress(step), speed, means)
            if (grid := preview()) is not None:
                (self.folder / "samples").mkdir(exist_ok=True)
                Image.fromarray(grid).save(self.folder / "samples" / f"{step:07}.jpg", quality=92)
        self.history.clear()
        self.since = step, time.monotonic()

    def _progress(self, step: int) -> str:
        place, timed = f"{self.name} step {step} of {self.steps.stop}", step - self.steps.start - 1
        if not timed or step == self.steps.stop:
            return place
        seconds = (self.steps.stop - step) * (time.monotonic() - self.warmed_at) / timed
        hours, minutes = divmod(math.ceil(seconds / 60), 60)
        return f"{place}, about {f'{hours} h ' * bool(hours)}{minutes} min left"
