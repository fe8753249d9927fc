"""Edits patches of a batch, faces or whole frames: crop, generate, smooth and composite."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from engine.bundle import Manifest
from engine.bundle.tasks import Task
from engine.edit.domains import group_matrix, settle_present
from engine.edit.networks import Networks
from engine.edit.overlays import face_overlay, faded, frame_overlay, measure
from engine.edit.patch import OBSERVE, SMOOTH, Check, Patch, Turn, parts_of, steps_of
from engine.edit.retouch import STAGES, Retoucher
from engine.edit.sharing import Tensors
from engine.edit.smoothing import Smoother
from engine.faces.placement import Placement
from engine.faces.tone import normalise
from engine.pixels.colours import RGB_8
from engine.pixels.geometry import Size, scaled, stretch
from engine.pixels.protocol import Batch, Pixels, Tensor
from engine.support.arrays import Array
from engine.support.stopwatch import Stopwatch
from engine.support.threads import Turns

Run = Callable[[Task, Tensors], Tensors]

GENERATOR = "generator"
STEPS = steps_of([GENERATOR, *(task.name for task in STAGES.values())])


def working_size(size: Size, max_size: int) -> Size:
    """The size that a whole frame runs at: no more pixels than a square of side `max_size`."""
    return scaled(size, min(1, max_size / (size[0] * size[1]) ** 0.5))


class Editor:
    def __init__(
        self, networks: Networks, pixels: Pixels, manifest: Manifest, stopwatch: Stopwatch
    ) -> None:
        self._networks, self._pixels, self._manifest = networks, pixels, manifest
        self._stage, self._groups = stopwatch.stage, group_matrix(manifest)
        self._retoucher = manifest.retouch and Retoucher(networks, pixels, manifest, stopwatch)

    def edit(self, batch: Batch, patches: Sequence[Patch], turns: Turns) -> list[Check]:
        """The patches are all faces, or all frames of one size. Call the checks afterwards."""
        if not (self._retoucher and patches[0].face):
            return self._generate(batch, patches, turns)
        others = self._retoucher.left_over(patches)
        checks = self._generate(batch, others, turns) if others else []
        return checks + self._retoucher.edit(batch, patches, turns)

    def encode_style(self, images: Tensor) -> Array:
        styles = self._networks.run(Task.STYLE, {"image": self._padded(images)})["style"]
        self._networks.check(styles)()
        return self._pixels.download(styles)().copy()

    def _generate(self, batch: Batch, patches: Sequence[Patch], turns: Turns) -> list[Check]:
        with self._stage("crop"):  # all of them, before any picture is changed
            matrices, images = self._take(batch, patches)
        checks = []
        for part, turn in parts_of(images, len(patches), turns, GENERATOR):
            checks += self._edit_part(batch, patches[part], matrices[part], images[part], turn)
        return checks

    def _take(self, batch: Batch, patches: Sequence[Patch]) -> tuple[list[Array], Tensor]:
        """The maps from the networks' images onto their pictures, and those images."""
        rows, side = [patch.row for patch in patches], self._manifest.size
        if matrices := [patch.face.placement.matrix(side) for patch in patches if patch.face]:
            return matrices, batch.crop(rows, matrices, (side, side))
        own = batch.pictures[0].size
        size = working_size(own, patches[0].request.max_size)
        return [stretch(size, own)] * len(rows), batch.resize(rows, size)

    def _edit_part(
        self,
        batch: Batch,
        patches: Sequence[Patch],
        matrices: list[Array],
        images: Tensor,
        turn: Turn,
    ) -> list[Check]:
        pixels, rows, (height, width) = self._pixels, [p.row for p in patches], images.shape[1:3]
        is_face, picture = patches[0].face is not None, batch.pictures[0]
        is_whole_size = not is_face and (width, height) == picture.size
        histories = [p.histories[GENERATOR] for p in patches if p.histories is not None]
        task = self._task(patches, is_whole_size and not picture.colours.is_deep)
        is_finished = task is Task.FRAME and picture.colours is RGB_8 and not histories
        # A clip's repeated frame is computed as its neighbours are, or it could flicker.
        run = partial(self._networks.run, repeats=not histories)

        with self._stage("crop"):
            shown, tone = normalise(pixels, images) if is_face else (images, None)
        inputs = {"image": self._padded(shown)}
        vectors = {"style": self._styles(patches, inputs["image"], run)}
        if self._needs_reading(patches):
            vectors["reading"] = self._readings(batch, patches, images, run)
        maps, smoother = None if is_finished else pixels.to_maps(images), None
        if histories:
            with turn(OBSERVE), self._stage("smooth"):
                purposes = [(patch.request, task, width, height) for patch in patches]
                seen, amounts = tone.show(maps) if tone else maps, [p.strength for p in patches]
                smoother = Smoother(pixels, histories, purposes, amounts, seen)
                vectors = {name: smoother.vectors(name, rows) for name, rows in vectors.items()}
        outputs = run(task, inputs | self._conditions(patches, **vectors))
        layers = {name: values[:, :height, :width] for name, values in outputs.items()}
        floats = [values for name, values in outputs.items() if name != "frame"]
        checks = [self._networks.check(*floats, *vectors.values())]

        if is_finished:
            with self._stage("composite"):
                batch.replace(rows, layers["frame"])
            return checks
        bounds = None
        if is_face and self._retoucher:
            asked = {"amounts": self._table([patch.domain for patch in patches])}
            bounds = self._networks.run(Task.BOUNDS, inputs | asked)["bounds"]
        strengths = self._column([patch.strength for patch in patches])
        with turn(SMOOTH) if smoother else nullcontext(), self._stage("smooth"):
            smooth = smoother.maps if smoother else lambda _, values: values
            change = measure(
                pixels, maps, layers, strengths, smooth, is_face=is_face, tone=tone, bounds=bounds
            )
        with self._stage("composite"):
            if any(patch.weight < 1 for patch in patches):
                change = faded(pixels, maps, change, self._column([p.weight for p in patches]))
            if is_face:
                overlay = face_overlay(pixels, change, tone)
            else:
                rule = self._manifest.frame
                overlay = frame_overlay(change, is_whole_size or not rule or rule.keeps_detail)
            batch.composite(rows, matrices, overlay, whole=not is_face)
        return checks

    def _task(self, patches: Sequence[Patch], as_it_is: bool) -> Task:
        """The graph can finish a frame itself if nothing is to be enlarged or scaled."""
        can_warp = not self._manifest.edits or self._networks.backend.can_warp
        is_full = all(patch.request.strength == 1 for patch in patches)
        return Task.FRAME if can_warp and as_it_is and is_full else Task.LAYERS

    def _styles(self, patches: Sequence[Patch], images: Tensor, run: Run) -> Tensor:
        """Only the pictures that keep their own style are encoded."""
        keeps = np.array([patch.style is None for patch in patches])
        if keeps.all():
            return run(Task.STYLE, {"image": images})["style"]
        nothing = np.zeros(self._manifest.style_dim)
        given = self._table([nothing if p.style is None else p.style for p in patches])
        if not keeps.any():
            return given
        own = run(Task.STYLE, {"image": images[self._pixels.upload(np.flatnonzero(keeps))]})
        return given + self._table(list(np.eye(len(keeps))[:, keeps])) @ own["style"]

    def _needs_reading(self, patches: Sequence[Patch]) -> bool:
        """A generator that redraws is not told the present domain, except as what is to be kept."""
        if not self._manifest.face:
            return False
        is_at_hand = patches[0].face is not None or patches[0].histories is not None
        return (
            is_at_hand or self._manifest.edits or any(p.request.domain.kept.any() for p in patches)
        )

    def _readings(self, batch: Batch, patches: Sequence[Patch], images: Tensor, run: Run) -> Tensor:
        if faces := [patch.face for patch in patches if patch.face]:
            return self._networks.readings(faces)
        side = self._manifest.size
        if images.shape[1:3] != (side, side):  # a whole frame is taken to be an aligned face
            middle = Placement.filling(batch.pictures[0].size).matrix(side)
            images = batch.crop([p.row for p in patches], [middle] * len(patches), (side, side))
        return run(Task.READ, {"image": images})["present"]

    def _conditions(
        self, patches: Sequence[Patch], style: Tensor, reading: Tensor | None = None
    ) -> Tensors:
        domain = self._table([patch.domain for patch in patches])
        present = 0 * domain
        if reading is not None:
            present = settle_present(reading, domain, self._pixels.upload(self._groups))
            kept = np.array([patch.request.domain.kept for patch in patches])
            if self._retoucher and patches[0].face:
                kept = np.where(self._retoucher.others, kept, 1)
            domain = domain + self._table(list(kept)) * present
        inputs = {"domain": domain, "style": style}
        return inputs | {"present": present} if self._manifest.edits else inputs

    def _padded(self, images: Tensor) -> Tensor:
        """Reflected out to a size that the networks take."""
        multiple, least = self._manifest.size_multiple, self._manifest.min_size
        for axis, side in enumerate(images.shape[1:3], 1):
            if extra := max(least - side, -side % multiple):
                index = self._pixels.upload(np.pad(np.arange(side), (0, extra), mode="reflect"))
                images = images[:, index] if axis == 1 else images[:, :, index]
        return images

    def _table(self, rows: Sequence[object]) -> Tensor:
        return self._pixels.upload(np.array(rows, np.float32))

    def _column(self, numbers: Sequence[float]) -> Tensor:
        return self._table(numbers).reshape(-1, 1, 1, 1)
