"""What is timed: one model at one size, through the engine and through each baseline."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.baselines import Run, open_baselines
from dmit_core.config import PRESETS
from dmit_core.networks import DMIT
from engine import Translator
from engine.bundle import SAMPLE, open_bundle
from engine.bundle.modules import ReaderGraph, StyleGraph, to_levels, to_network
from engine.bundle.trained import TrainedModel, read_bundle
from engine.edit.domains import group_matrix, settle_present
from engine.media.images import read_image
from engine.support.arrays import Array
from export.bundle import write_bundle

PAPER = "paper"  # the paper's network, with random weights: they time it as well as any


@dataclass(frozen=True)
class Workload:
    baselines: dict[str, Run]
    ours: dict[str, Run]
    reference: Array  # FP32 PyTorch, in grey levels

    def psnr(self, name: str) -> float:
        """Against FP32, on finished uint8 frames."""
        if name in self.ours:
            frames = self.ours[name]()
        else:
            frames = to_levels(torch.tensor(self.baselines[name]())).numpy()
        error = np.mean((frames.round() - self.reference.round()) ** 2)
        return float(10 * np.log10(255**2 / error)) if error else np.inf


def prepare_model(name: str, scratch: Path) -> tuple[TrainedModel, str]:
    """The model, and what to give `Translator` for it."""
    if name != PAPER:
        return read_bundle(open_bundle(name)), name
    torch.manual_seed(0)
    model = TrainedModel(DMIT(PRESETS[PAPER]).eval().requires_grad_(False))
    write_bundle(model, scratch / PAPER)
    return model, str(scratch / PAPER)


def build_workload(model: TrainedModel, bundle: str, size: int, batch: int) -> Workload:
    photo = read_image(SAMPLE).pixels[:400, 60:460]
    images = np.stack([cv2.resize(photo[row:], (size, size)) for row in range(batch)])
    tensor = torch.from_numpy(images)
    domain = np.eye(model.network.config.domain_dim, dtype=np.float32)[[0] * batch]
    style = StyleGraph(model)(tensor)["style"]
    inputs = [to_network(tensor).contiguous(), torch.from_numpy(domain), style]
    if model.reader and model.network.config.edits:
        crops = np.stack([cv2.resize(image, (model.size, model.size)) for image in images])
        reading = ReaderGraph(model.reader)(torch.from_numpy(crops))["present"].numpy()
        inputs.append(
            torch.from_numpy(settle_present(reading, domain, group_matrix(model.manifest())))
        )
    elif model.network.config.edits:  # with no reader, it is not told the present domain
        inputs.append(torch.zeros(domain.shape))
    baselines = open_baselines(model.network, tuple(inputs))

    ours: dict[str, Run] = {}
    for backend in ("onnxruntime", "auto"):
        translator = Translator(bundle, backend=backend, batch=batch)
        run = partial(translator.translate, images, domain=domain, region="frame", max_size=size)
        name = f"Translator, {translator.backend}, {translator.precision}"
        ours[f"{name}, style given"] = partial(run, style=style.numpy())
    ours[f"{name} (the default)"] = run  # encodes each picture's style too, which no baseline does
    reference = to_levels(torch.tensor(next(iter(baselines.values()))())).numpy()
    return Workload(baselines, ours, reference)
