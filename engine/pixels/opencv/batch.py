"""A batch on the host: its pictures stay where they are, and the cores share them out."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from engine.pixels.geometry import Size
from engine.pixels.opencv.composite import composite
from engine.pixels.opencv.sample import Sampler
from engine.pixels.picture import Picture
from engine.pixels.protocol import Overlay
from engine.support.arrays import Array
from engine.support.threads import Workers


class HostBatch:
    def __init__(self, pictures: Sequence[Picture], workers: Workers) -> None:
        self.pictures, self._workers = pictures, workers

    def crop(self, rows: Sequence[int], matrices: Sequence[Array], size: Size) -> Array:
        pairs = zip(rows, matrices, strict=True)
        return np.stack([Sampler(self.pictures[row]).crop(m, size) for row, m in pairs])

    def resize(self, rows: Sequence[int], size: Size) -> Array:
        samplers = [Sampler(self.pictures[row]) for row in rows]
        each = map if size == samplers[0].size else self._workers.map
        return np.stack(list(each(lambda sampler: sampler.resize(size), samplers)))

    def previews(self, rows: Sequence[int], side: int) -> list[Picture]:
        return [self.pictures[row] for row in rows]

    def composite(
        self, rows: Sequence[int], matrices: Sequence[Array], overlay: Overlay, *, whole: bool
    ) -> None:
        indices = defaultdict(list)  # a picture's overlays may overlap, so one thread does them all
        for index, row in enumerate(rows):
            indices[row].append(index)

        def edit(row: int) -> None:
            for index in indices[row]:
                one = Overlay(*(None if maps is None else maps[index] for maps in overlay))
                composite(self.pictures[row], matrices[index], one, whole)
            self.pictures[row].mip_levels.clear()

        self._workers.map(edit, list(indices))

    def replace(self, rows: Sequence[int], images: Array) -> None:
        for row, image in zip(rows, images, strict=True):
            self.pictures[row].planes[0].pixels[...] = image

    def finish(self) -> None:
        pass
