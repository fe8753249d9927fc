"""Edits pictures that are on the GPU. Of a face, only its pose and attributes reach the host."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engine.backends.gpu.backend import GpuBackend
from engine.backends.gpu.tensors import run_on_device, take, upload
from engine.bundle import Manifest
from engine.bundle.modules import Tensors
from engine.bundle.tasks import Task
from engine.canvas import stretch
from engine.edit.domains import settle_present
from engine.edit.editor import working_size
from engine.edit.pipeline import BATCH_PIXELS, Translation
from engine.edit.request import Request
from engine.errors import UsageError
from engine.faces.align import LOOKS, SAME_FACE, given_placements
from engine.faces.placement import Placement
from engine.pytorch import pictures as device
from engine.pytorch.resample import reflected
from engine.pytorch.steady import Memory, Rates, follow_all, steadied

Memories = defaultdict[int, Memory]  # one for each sample


@dataclass
class _Face:
    row: int  # of its picture in the batch
    placement: Placement
    rough: bool


class DeviceEditor:
    """One call to `translate` or `stream`. Its results are PyTorch tensors."""

    def __init__(
        self, backend: GpuBackend, manifest: Manifest, request: Request, temporal: bool = False
    ) -> None:
        if request.region == "faces" and request.faces is None:
            raise UsageError("faces are not searched for on the GPU: give faces, or region frame")
        self._backend, self._manifest, self._request = backend, manifest, request
        self._device, self._temporal = torch.device(backend.device), temporal
        self._given = iter(() if request.faces is None else request.faces)
        self._done = 0  # pictures
        self._scene = Memories(Memory)
        self._tracks: list[tuple[Placement, Memories]] = []

    def translate(self, image: Any) -> Tensor:
        """A picture or a batch; the same shape back, but for an axis of samples."""
        source = take(image, self._device, ranks=(3, 4))
        batch = source if source.ndim == 4 else source[None]
        self._request.check_count(len(batch))
        count = self._request.samples or 1
        step = max(1, BATCH_PIXELS // (batch.shape[1] * batch.shape[2]))
        result = batch.new_empty(len(batch), count, *batch.shape[1:])
        for start in range(0, len(batch), step):
            for sample, edited in enumerate(self._edit(batch[start : start + step])[0]):
                result[start : start + step, sample].copy_(edited)
        result = result if self._request.samples else result[:, 0]
        return result if source.ndim == 4 else result[0]

    def stream(
        self, frames: Iterable[Any], batch: int, request: Callable[[], Request]
    ) -> Generator[Translation, None, None]:
        """Each frame takes the `request` of the moment that it is read."""
        for pictures, asked in self._batches(frames, batch, request):
            self._request = asked
            samples, faces = self._edit(pictures)
            for row, count in enumerate(faces):
                changed = bool(self._request.strength and (count or self._request.faces is None))
                for edited in samples:
                    yield Translation(edited[row], count, changed)

    def _batches(
        self, frames: Iterable[Any], batch: int, request: Callable[[], Request]
    ) -> Iterator[tuple[Tensor, Request]]:
        """Each frame is copied at once, since its source may reuse the memory."""
        held, count, asked = torch.empty(0), 0, self._request
        try:
            for frame in frames:
                picture, now = take(frame, self._device, ranks=(3,)), request()
                alike = (picture.shape, picture.dtype) == (held.shape[1:], held.dtype)
                if count and not (alike and now is asked):
                    yield held[:count], asked
                    count = 0
                if not count:
                    room = max(1, min(batch, 3 * BATCH_PIXELS // picture.numel()))
                    held, asked = picture.new_empty(room, *picture.shape), now
                held[count].copy_(picture)
                count += 1
                if count == len(held):
                    count = 0
                    yield held, asked
        except Exception:
            if count:  # the frames before a bad one are not lost
                yield held[:count], asked
            raise
        if count:
            yield held[:count], asked

    def _edit(self, pictures: Tensor) -> tuple[list[Tensor], list[int]]:
        """A new batch for each sample, and how many faces each picture had edited."""
        request, counts = self._request, [0] * len(pictures)
        if request.select != "all":
            raise UsageError("select is not for pictures on the GPU: give only the faces to edit")
        samples = range(request.samples or 1)
        faces = self._given_faces(pictures) if request.region == "faces" else None
        if not request.strength or faces == []:
            results, self._tracks = [pictures.clone() for _ in samples], []
        elif faces is None:
            results = [self._edit_frames(pictures, sample) for sample in samples]
        else:
            results = self._edit_faces(pictures, faces, samples)
            counts = np.bincount([face.row for face in faces], minlength=len(pictures)).tolist()
        self._done += len(pictures)
        return results, counts

    def _edit_frames(self, pictures: Tensor, sample: int) -> Tensor:
        count, height, width, _ = pictures.shape
        size = working_size(width, height, self._request.max_size)
        images, reduced = device.resized(pictures, size), size != (width, height)
        finished = not reduced and self._request.strength == 1 and images.dtype == torch.uint8
        memories = [self._scene[sample]] * count if self._temporal else []
        rates = self._observe(images, memories)
        reading = self._read(self._middle(images))["present"] if self._manifest.face else None
        task = Task.FRAME if finished else Task.LAYERS
        layers = self._draw(task, images, range(count), sample, reading, memories, rates)
        if finished and not memories:
            return layers["frame"]
        change = device.measure(images, layers, self._request.strength)
        rule, result = self._manifest.frame, pictures.clone()
        overlays = device.frame_overlays(
            images,
            steadied(change, memories, rates) if memories else change,
            keeps_detail=not reduced or not rule or rule.keeps_detail,
        )
        device.lay(result, overlays, stretch(size, (width, height)), everywhere=True)
        return result

    def _edit_faces(self, pictures: Tensor, faces: list[_Face], samples: range) -> list[Tensor]:
        crops, reading = self._align(pictures, faces)
        tracks = self._match(faces, len(pictures)) if self._temporal else []
        results = [pictures.clone() for _ in samples]
        for sample, result in zip(samples, results, strict=True):
            memories = [track[sample] for track in tracks]
            rates, rows = self._observe(crops, memories), [face.row for face in faces]
            layers = self._draw(Task.LAYERS, crops, rows, sample, reading, memories, rates)
            change = device.face_change(crops, layers, self._request.strength)
            change = steadied(change, memories, rates) if memories else change
            for face, overlay in zip(faces, device.face_overlays(crops, change), strict=True):
                matrix = face.placement.matrix(self._manifest.size)
                device.lay(result[face.row, None], overlay[None], matrix)
        return results

    def _given_faces(self, pictures: Tensor) -> list[_Face]:
        assert self._manifest.face
        faces = []
        for row in range(len(pictures)):
            if (entry := next(self._given, None)) is None:
                raise UsageError("faces needs an entry for every picture; [] stands for none")
            marks = entry.tolist() if hasattr(entry, "tolist") else entry  # a detector's tensor
            placements = given_placements(marks, pictures.shape[1:], self._manifest.face)
            faces += [_Face(row, placement, rough) for placement, rough in placements]
        return faces

    def _align(self, pictures: Tensor, faces: list[_Face]) -> tuple[Tensor, Tensor]:
        """Moves those that came as boxes, all at once. Gives the crops, and what was read."""
        size = self._manifest.size

        def crops() -> Tensor:
            places = ((pictures[face.row, None], face.placement.matrix(size)) for face in faces)
            return torch.cat([device.crop(picture, matrix, size) for picture, matrix in places])

        images, any_rough = crops(), any(face.rough for face in faces)
        for _ in range(LOOKS if any_rough else 1):
            seen = self._read(images)
            if any_rough:
                for face, pose in zip(faces, seen["pose"].cpu().numpy(), strict=True):
                    if face.rough:
                        face.placement = face.placement.corrected(pose)
                images = crops()
        return images, seen["present"]

    def _match(self, faces: list[_Face], pictures: int) -> list[Memories]:
        """Each face takes the memories of the nearest one in the picture before."""
        matched = []
        for row in range(pictures):
            earlier, self._tracks = self._tracks, []
            for placement in (face.placement for face in faces if face.row == row):
                distances = [placement.distance(last) for last, _ in earlier]
                known = min(distances, default=np.inf) <= SAME_FACE
                matched.append(earlier.pop(np.argmin(distances))[1] if known else Memories(Memory))
                self._tracks.append((placement, matched[-1]))
        return matched

    def _observe(self, images: Tensor, memories: list[Memory]) -> list[Rates]:
        return [memory.observe(images[i, None], self._request) for i, memory in enumerate(memories)]

    def _middle(self, images: Tensor) -> Tensor:
        side = min(images.shape[1:3])
        top, left = ((length - side) // 2 for length in images.shape[1:3])
        square = images[:, top : top + side, left : left + side]
        return device.resized(square, (self._manifest.size, self._manifest.size))

    def _read(self, crops: Tensor) -> Tensors:
        return run_on_device(self._backend, Task.READ, {"image": crops})

    def _draw(
        self,
        task: Task,
        images: Tensor,
        rows: Iterable[int],
        sample: int,
        reading: Tensor | None,
        memories: list[Memory],
        rates: list[Rates],
    ) -> Tensors:
        def steady(name: str, vectors: Tensor) -> Tensor:
            speeds = [rate.vectors for rate in rates]
            return follow_all(name, vectors, memories, speeds) if memories else vectors

        request, manifest, (_, height, width, _) = self._request, self._manifest, images.shape
        for axis, side in ((1, height), (2, width)):
            if extra := max(manifest.min_size - side, -side % manifest.size_multiple):
                images = reflected(images, axis, 0, extra)
        inputs, indices = {"image": images}, [self._done + row for row in rows]
        if request.style is None:
            style = steady("style", run_on_device(self._backend, Task.STYLE, inputs)["style"])
        else:
            style = upload(np.array([request.style_of(i, sample) for i in indices]), self._device)
        domain = np.array([request.domain_of(index) for index in indices])
        present = np.zeros_like(domain)
        if reading is not None:
            present = settle_present(steady("reading", reading).cpu().numpy(), domain, manifest)
            domain += request.domain.kept * present
        inputs |= {"domain": upload(domain, self._device), "style": style}
        if manifest.edits:
            inputs["present"] = upload(present, self._device)
        outputs = run_on_device(self._backend, task, inputs)
        return {name: layer[:, :height, :width] for name, layer in outputs.items()}
