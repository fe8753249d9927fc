"""Where translations come from: a checkpoint, or a folder that any backend has filled."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from dmit_core.data.dataset import Example, Picture, pictures_under, visible
from dmit_core.evaluation.trial import Pictures, Target
from dmit_core.networks import DMIT
from dmit_core.training.crops import to_pictures, to_tensor

STYLES = 4
CHUNK = 8


class Results(Protocol):
    def kept(self, target: Target, chosen: Sequence[int]) -> list[Picture]:
        """Each chosen picture in the target domain, in its own style."""

    def styled(self, target: Target, chosen: Sequence[int]) -> list[list[Picture]]:
        """The same, once for each of several random styles."""


class ModelResults:
    def __init__(
        self, model: DMIT, held_out: Pictures, device: torch.device, *, knows_present: bool
    ) -> None:
        self.model, self.held_out, self.device = model.to(device), held_out, device
        self.present = held_out.present * knows_present

    def kept(self, target: Target, chosen: Sequence[int]) -> list[Picture]:
        return self._translate(target, chosen, None)

    def styled(self, target: Target, chosen: Sequence[int]) -> list[list[Picture]]:
        return [self._translate(target, chosen, np.random.default_rng(n)) for n in range(STYLES)]

    @torch.no_grad()
    def _translate(
        self, target: Target, chosen: Sequence[int], rng: np.random.Generator | None
    ) -> list[Picture]:
        pictures = []
        for start in range(0, len(chosen), CHUNK):
            rows = list(chosen[start : start + CHUNK])
            image = to_tensor([self.held_out.squares[row] for row in rows]).to(self.device)
            domain, present = (image.new_tensor(v[rows]) for v in (target.domains, self.present))
            if rng is None:
                style = self.model.style_encoder(image)[0]
            else:
                style = image.new_tensor(rng.normal(size=(len(rows), self.model.config.style_dim)))
            pictures += to_pictures(self.model.translate(image, domain, style, present))
        return pictures


class FolderResults:
    """TARGET/ has each picture in its own style; each folder in TARGET-styles/, in another."""

    def __init__(self, root: Path, held_out: Pictures) -> None:
        self.root, self.names, self.shape = root, held_out.names, held_out.squares[0].shape

    def kept(self, target: Target, chosen: Sequence[int]) -> list[Picture]:
        return self._read(self.root / target.folder, chosen)

    def styled(self, target: Target, chosen: Sequence[int]) -> list[list[Picture]]:
        parent = self.root / f"{target.folder}-styles"
        return [self._read(folder, chosen) for folder in visible(parent.glob("*/"), parent)]

    def _read(self, folder: Path, chosen: Sequence[int]) -> list[Picture]:
        files, pictures = {file.stem: file for file in pictures_under(folder)}, []
        for name in (self.names[index] for index in chosen):
            if name not in files:
                raise ValueError(f"{folder} has no result for {name}")
            try:
                pictures.append(Example(name, files[name], "test").read())
            except (OSError, ValueError) as error:
                raise ValueError(f"{files[name]} cannot be read: {error}") from error
            if pictures[-1].shape != self.shape:
                raise ValueError(f"{files[name]} is not the size of its input")
        return pictures
