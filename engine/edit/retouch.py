"""Runs a bundle's retouching graphs on faces. Each sees the picture as the one before left it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engine.bundle import Manifest
from engine.bundle.tasks import Task
from engine.edit.domains import group_matrix, settle_present
from engine.edit.networks import Networks
from engine.edit.overlays import retouch_overlay
from engine.edit.patch import OBSERVE, SMOOTH, Check, Patch, Turn, parts_of
from engine.edit.sharing import Tensors
from engine.edit.smoothing import Smoother
from engine.faces.finder import Face
from engine.faces.tone import Tone, measure_tone, shown_in
from engine.pixels.protocol import Batch, Overlay, Pixels, Tensor
from engine.support.stopwatch import Stopwatch
from engine.support.threads import Turns

# In order: each stage's task for a still, and its task in a clip.
STAGES = {Task.DYE: Task.DYE, Task.EXPRESSION: Task.CLIP_EXPRESSION}


class Retoucher:
    def __init__(
        self, networks: Networks, pixels: Pixels, manifest: Manifest, stopwatch: Stopwatch
    ) -> None:
        assert manifest.retouch
        self._networks, self._pixels, self._stage = networks, pixels, stopwatch.stage
        self._manifest, self._layout = manifest, manifest.retouch
        self._groups = group_matrix(manifest)
        self._columns = {
            Task[graph.upper()]: np.isin(manifest.domains, manifest.groups[group])
            for group, graph in self._layout.groups.items()
        }
        self.others = ~np.any(list(self._columns.values()), axis=0)

    def left_over(self, patches: Sequence[Patch]) -> list[Patch]:
        """What the generator still has to do."""
        asked = (replace(patch, domain=patch.domain * self.others) for patch in patches)
        return [patch for patch in asked if patch.domain.any()]

    def edit(self, batch: Batch, patches: Sequence[Patch], turns: Turns) -> list[Check]:
        checks = []
        for task, clip_task in STAGES.items():
            if chosen := [p for p in patches if p.domain[self._columns[task]].any()]:
                is_still = chosen[0].histories is None
                checks += self._run(task if is_still else clip_task, batch, chosen, turns)
        return checks

    def _run(
        self,
        task: Task,
        batch: Batch,
        patches: Sequence[Patch],
        turns: Turns,
        guide: Tensor | None = None,
    ) -> list[Check]:
        pixels, rows, side = self._pixels, [patch.row for patch in patches], self._manifest.size
        view, placements = (
            self._layout.views[task.name.lower()],
            [_face(p).placement for p in patches],
        )
        with self._stage("crop"):  # all of them, before any picture is changed
            crops = batch.crop(rows, [p.matrix(side) for p in placements], (side, side))
            matrices = [placement.view_matrix(view) for placement in placements]
            images = batch.crop(rows, matrices, view.size)
        checks, guides = [], []
        for part, turn in parts_of(images, len(patches), turns, task.name):
            with self._stage("crop"):
                tone = measure_tone(pixels, crops[part])
            given = {} if guide is None else {"guide": guide[part]}
            outputs, overlay = self._retouch(task, patches[part], images[part], given, tone, turn)
            checks.append(self._networks.check(*outputs.values()))
            guides += [outputs["guide"]] if "guide" in outputs else []
            with self._stage("composite"):
                batch.composite(rows[part], matrices[part], overlay, whole=False)
        large = [n for n, p in enumerate(placements) if abs(p.span) >= self._layout.detail_from]
        if guides and large:
            guide = pixels.concatenate(guides)
            guide = guide[pixels.upload(np.array(large))] if len(large) < len(patches) else guide
            checks += self._run(Task.DETAIL, batch, [patches[n] for n in large], turns, guide)
        return checks

    def _retouch(
        self,
        task: Task,
        patches: Sequence[Patch],
        images: Tensor,
        given: Tensors,
        tone: Tone | None,
        turn: Turn,
    ) -> tuple[Tensors, Overlay]:
        pixels, smoother = self._pixels, None
        maps = pixels.to_maps(images)
        reading = self._networks.readings([_face(patch) for patch in patches])
        if histories := [p.histories[task.name] for p in patches if p.histories is not None]:
            with turn(OBSERVE), self._stage("smooth"):
                purposes = [patch.request for patch in patches]
                seen, amounts = tone.show(maps) if tone else maps, [p.strength for p in patches]
                smoother = Smoother(pixels, histories, purposes, amounts, seen)
                reading = smoother.vectors("reading", reading)
        inputs = {"image": shown_in(pixels, images, tone)} | given
        outputs = self._networks.run(task, inputs | self._conditions(task, patches, reading))
        layers = {name: values for name, values in outputs.items() if name != "guide"}
        if smoother:
            with turn(SMOOTH), self._stage("smooth"):
                layers = {name: smoother.maps(name, values) for name, values in layers.items()}
        with self._stage("composite"):
            return outputs, retouch_overlay(pixels, maps, tone, **layers)

    def _conditions(self, task: Task, patches: Sequence[Patch], reading: Tensor) -> Tensors:
        if task is Task.DETAIL:
            return {}
        amounts = self._table([p.domain * p.strength * p.weight for p in patches])
        if task is not Task.DYE:
            return {"amounts": amounts, "present": reading}
        usual = np.zeros(self._manifest.style_dim)
        present = settle_present(reading, amounts, self._pixels.upload(self._groups))
        keeps = self._table([[patch.style is None] for patch in patches])
        style = self._table([usual if patch.style is None else patch.style for patch in patches])
        return {"amounts": amounts * (1 - keeps * present), "style": style}

    def _table(self, rows: Sequence[object]) -> Tensor:
        return self._pixels.upload(np.array(rows, np.float32))


def _face(patch: Patch) -> Face:
    assert patch.face
    return patch.face
