"""Specifies one engine: its task, its types and its optimization profile."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.backends.gpu.backend import largest_batch, size_class
from engine.backends.gpu.eight_bits import FORMATS
from engine.bundle import Manifest
from engine.bundle.tasks import GENERATING_TASKS, Layout, Task

FUSIONS = ("plugin", "native")


@dataclass(frozen=True)
class EngineSpec:
    task: str
    image_type: str
    precision: str
    fusion: str  # one of FUSIONS, or auto
    smallest: tuple[int, ...]  # the optimization profile's minimum batch, height and width
    largest: tuple[int, ...]  # the profile's maximum, which is also its optimum

    @classmethod
    def covering(
        cls, task: Task, image: Layout, manifest: Manifest, precision: str, fusion: str = "auto"
    ) -> Self:
        """The model's own size has an engine to itself. Others share one with their neighbours."""
        sides = image.shape[1:3]
        least = most = sides
        if sides != manifest.usual_size(task)[::-1]:
            least = (manifest.min_size, manifest.min_size)
            most = tuple(map(size_class, sides))
        if precision in FORMATS and task not in GENERATING_TASKS:
            precision = "fp16"  # no other has the bottleneck
        shapes = (1, *least), (largest_batch(*most), *most)
        return cls(task.name, image.dtype.name, precision, fusion, *shapes)

    def image(self, shape: tuple[int, ...]) -> Layout:
        return Layout((*shape, 3), np.dtype(self.image_type))

    @property
    def name(self) -> str:
        _, height, width = self.largest
        sizes = f"{'' if self.smallest[1:] == self.largest[1:] else 'up-to-'}{width}x{height}"
        return f"{self.task.lower()}-{sizes}-{self.image_type}-{self.precision}"
