"""Runs the networks on patches of pictures, faces or whole frames, and lays the results back."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import cv2
import numpy as np

from engine.backends.base import Backend
from engine.bundle import Manifest
from engine.bundle.tasks import Task
from engine.canvas import Canvas, Size, stretch
from engine.edit.domains import settle_present
from engine.edit.request import Request
from engine.edit.smoothing import Memory
from engine.errors import BackendError
from engine.faces.paste import face_change, face_overlay
from engine.layers import frame_overlay, measure
from engine.support.arrays import Array, Arrays


@dataclass
class Patch:
    """One image for the networks, on its way from a canvas and back."""

    canvas: Canvas
    matrix: Array  # from the image's pixels to the canvas's
    image: Array
    request: Request
    domain: Array
    style: Array | None  # None until it is encoded
    reading: Array | None = None  # of the present attributes
    weight: float = 1.0
    memory: Memory | None = None
    rate: Array | None = None
    layers: Arrays = field(default_factory=dict)


def working_size(width: int, height: int, max_size: int) -> Size:
    """The size that a whole frame runs at: no more pixels than a square of side `max_size`."""
    scale = min(1, max_size / (width * height) ** 0.5)
    return max(1, round(scale * width)), max(1, round(scale * height))


def frame_view(canvas: Canvas, max_size: int) -> tuple[Array, Array]:
    """The matrix and the image of a patch that covers the whole canvas."""
    size = working_size(*canvas.size, max_size)
    return stretch(size, canvas.size), canvas.resized(size)


class Editor:
    def __init__(self, backend: Backend, manifest: Manifest) -> None:
        self._backend, self._manifest = backend, manifest

    def encode_style(self, image: Array) -> Array:
        style: Array = self._run(Task.STYLE, {"image": self._stack([image])})["style"][0]
        return style

    def steady(self, patches: list[Patch]) -> None:
        """Smooth what is read from a clip's patches. Call it with the batches in order."""
        kept = [patch.style is None for patch in patches]
        self._describe(patches)
        for patch, keeps_style in zip(patches, kept, strict=True):
            assert patch.memory and patch.style is not None
            patch.rate = patch.memory.observe(patch.image, patch.request)
            if keeps_style:
                patch.style = patch.memory.vector("style", patch.style)
            if patch.reading is not None:
                patch.reading = patch.memory.vector("reading", patch.reading)

    def draw(self, patches: list[Patch]) -> None:
        """Give each patch its layers. Several threads may draw at once."""
        self._describe(patches)
        for task in (Task.FRAME, Task.LAYERS):
            for alike in _alike(patch for patch in patches if self._task(patch) is task):
                height, width, _ = alike[0].image.shape
                images, rows = self._distinct(alike)
                outputs = self._run(task, {"image": images} | self._vectors(alike), rows)
                for row, patch in enumerate(alike):
                    patch.layers = {k: v[row, :height, :width] for k, v in outputs.items()}

    def lay(self, patch: Patch) -> None:
        """Call it with a clip's patches in order."""
        canvas, image, strength = patch.canvas, patch.image, patch.request.strength
        is_face, reduced = patch.request.region == "faces", image.shape[:2] != canvas.shape
        if "frame" in patch.layers and canvas.is_plain_rgb and not patch.memory:
            canvas.result()[...] = patch.layers["frame"]
            return
        change = (face_change if is_face else measure)(image, patch.layers, strength)
        if patch.memory:
            change = patch.memory.change(change, patch.rate)
        if is_face:
            overlay = face_overlay(
                image, change.scaled(patch.weight) if patch.weight < 1 else change
            )
        else:
            rule = self._manifest.frame
            overlay = frame_overlay(image, change, not reduced or not rule or rule.keeps_detail)
        canvas.lay(overlay, patch.matrix, whole=not is_face)

    def _task(self, patch: Patch) -> Task:
        can_warp = not self._manifest.edits or self._backend.can_warp
        as_it_is = patch.request.region == "frame" and patch.image.shape[:2] == patch.canvas.shape
        whole_levels = patch.request.strength == 1 and patch.image.dtype == np.uint8
        return Task.FRAME if can_warp and as_it_is and whole_levels else Task.LAYERS

    def _describe(self, patches: list[Patch]) -> None:
        """Encode the styles, and read the attributes, that are still missing."""
        for alike in _alike(patch for patch in patches if patch.style is None):
            images, rows = self._distinct(alike)
            styles = self._run(Task.STYLE, {"image": images})["style"]
            for patch, row in zip(alike, rows, strict=True):
                patch.style = styles[row]
        for alike in _alike(p for p in patches if self._manifest.face and p.reading is None):
            images = np.stack([_middle(patch.image, self._manifest.size) for patch in alike])
            readings = self._run(Task.READ, {"image": images})["present"]
            for patch, reading in zip(alike, readings, strict=True):
                patch.reading = reading

    def _vectors(self, patches: list[Patch]) -> Arrays:
        domain = np.array([patch.domain for patch in patches])
        present = np.zeros_like(domain)
        if self._manifest.face:
            readings = np.array([patch.reading for patch in patches])
            present = settle_present(readings, domain, self._manifest)
            domain += np.array([patch.request.domain.kept for patch in patches]) * present
        inputs = {"domain": domain, "style": np.array([patch.style for patch in patches])}
        return inputs | {"present": present} if self._manifest.edits else inputs

    def _distinct(self, patches: list[Patch]) -> tuple[Array, list[int]]:
        """A batch with each image once, and each patch's row in it."""
        images: list[Array] = []
        rows: dict[int, int] = {}
        for patch in patches:
            if id(patch.image) not in rows:
                # A clip's repeated frame is drawn as its neighbours are, or it could flicker.
                if patch.memory or not (images and np.array_equal(patch.image, images[-1])):
                    images.append(patch.image)
                rows[id(patch.image)] = len(images) - 1
        return self._stack(images), [rows[id(patch.image)] for patch in patches]

    def _stack(self, images: list[Array]) -> Array:
        """A batch, padded to a size that the networks take."""
        batch = np.stack(images)
        multiple, least = self._manifest.size_multiple, self._manifest.min_size
        extra = [max(least - side, -side % multiple) for side in batch.shape[1:3]]
        if not any(extra):
            return batch
        return np.pad(batch, [(0, 0), (0, extra[0]), (0, extra[1]), (0, 0)], mode="reflect")

    def _run(self, task: Task, inputs: Arrays, rows: list[int] | None = None) -> Arrays:
        if rows and len(rows) > len(inputs["image"]):
            outputs = self._backend.run_shared(task, inputs, rows)
        else:
            outputs = self._backend.run(task, inputs)
        if not all(v.dtype == np.uint8 or np.isfinite(v).all() for v in outputs.values()):
            raise BackendError(f"the model's output is not finite at {self._backend.precision}")
        return outputs


def _alike(patches: Iterable[Patch]) -> Iterable[list[Patch]]:
    groups = defaultdict(list)
    for patch in patches:
        groups[patch.image.dtype, patch.image.shape].append(patch)
    return groups.values()


def _middle(image: Array, size: int) -> Array:
    """A face model takes a whole frame to be an aligned face."""
    height, width, _ = image.shape
    side = min(height, width)
    square = image[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA)
