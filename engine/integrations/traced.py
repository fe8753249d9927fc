"""One request's whole edit as a PyTorch module, which runs the engine's own `Editor` to be traced.

Each network is left as one node, named after its task, for the exporter to fill in.
"""

from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from engine.bundle import Bundle
from engine.bundle.signature import Signature
from engine.bundle.tasks import Layout, Task
from engine.edit.editor import Editor
from engine.edit.patch import Patch
from engine.edit.request import Request
from engine.faces.finder import Face
from engine.faces.placement import CENTRE, Placement
from engine.faces.tone import normalise
from engine.pixels.pytorch.canvas import Canvas, TracedPixels
from engine.support.stopwatch import Stopwatch
from engine.support.threads import Turns

DOMAIN = "dmit"
FACE_SIDE = 512  # of the crop: the finest that any retouching graph sees


class TracedEdit(nn.Module):
    """For a face model, the input has one `size`, and an aligned face with its `landmarks`."""

    def __init__(self, bundle: Bundle, request: Request) -> None:
        super().__init__()
        self._bundle, self._request, manifest = bundle, request, bundle.manifest
        self.size, self.landmarks, self._face = None, None, None
        if manifest.face:
            low, high = self._reach()
            width, height = (ceil((b - a) * FACE_SIDE) for a, b in zip(low, high, strict=True))
            placement = Placement(FACE_SIDE * (CENTRE - complex(*low)) - CENTRE, FACE_SIDE)
            self._face = Face(placement, np.zeros(manifest.domain_dim), 1.0, 0.0, manifest.face)
            self.size, self.landmarks = (width, height), self._face.landmarks

    def forward(self, image: Tensor) -> Tensor:
        pixels, request, manifest = TracedPixels(), self._request, self._bundle.manifest
        canvas: Any = Canvas(pixels, image, request.max_size)
        networks: Any = _Nodes(self._bundle)
        if self._face:
            matrix, size = self._face.placement.matrix(manifest.size), (manifest.size,) * 2
            shown, _ = normalise(pixels, canvas.crop([0], [matrix], size))
            networks.reading = networks.run(Task.READ, {"image": shown})["present"]
        asked = request.domain_of(0), request.style_of(0), request.strength_of(0)
        editor = _AnySizeEditor(networks, pixels, manifest, Stopwatch())
        editor.edit(canvas, [Patch(0, request, *asked, None, self._face)], Turns((), None))
        return canvas.frame

    def _reach(self) -> tuple[list[float], list[float]]:
        """The corners, in sides of the crop, of all that the edit may change: hair lies outside."""
        manifest, asked = self._bundle.manifest, self._request.domain_of(0)
        corners = [(0.0, 0.0), (1.0, 1.0)]
        for group, graph in manifest.retouch.groups.items() if manifest.retouch else ():
            if manifest.retouch and asked[np.isin(manifest.domains, manifest.groups[group])].any():
                view = manifest.retouch.views[graph]
                corner = np.array([view.left, view.top])
                corners += [corner, corner + np.divide(view.size, view.scale)]  # type: ignore[list-item]
        sixteenths = 16 * np.array(corners)
        return list(np.floor(sixteenths.min(0)) / 16), list(np.ceil(sixteenths.max(0)) / 16)


class _Nodes:
    """Stands in for `Networks`."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self.reading = bundle, torch.empty(0)

    def run(self, task: Task, inputs: dict[str, Tensor], **_: object) -> dict[str, Tensor]:
        signature, image = Signature(self._bundle, task), inputs["image"]
        layout = Layout(tuple(image.shape), np.dtype(np.float32))
        given = [inputs[name].expand(*own.shape) for name, own in signature.inputs(layout).items()]
        outputs = signature.outputs(layout)
        values = torch.onnx.ops.symbolic_multi_out(
            f"{DOMAIN}::{task.name}",
            given,
            {"inputs": list(signature.inputs(layout)), "outputs": list(outputs)},
            dtypes=[torch.float32] * len(outputs),
            shapes=[own.shape for own in outputs.values()],
            version=1,
        )
        return dict(zip(outputs, values, strict=True))

    def readings(self, _: object) -> Tensor:
        return self.reading

    def check(self, *_: object) -> None:
        pass


class _AnySizeEditor(Editor):
    def _task(self, *_: object) -> Task:  # type: ignore[override]
        return Task.LAYERS

    def _padded(self, images: Tensor) -> Tensor:
        multiple, least = self._manifest.size_multiple, self._manifest.min_size
        for axis in (1, 2):
            side = images.shape[axis]
            padded = torch.sym_max(least, (side + multiple - 1) // multiple * multiple)
            mirrored = side - 1 - (torch.arange(padded) - (side - 1)).abs()
            images = images.index_select(axis, mirrored.clamp(min=0))
        return images
