"""Edits a batch of pictures in place: whole, or face by face."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from engine.arrays import Array, Arrays, Picture, to_levels
from engine.backends.base import Backend, Task
from engine.bundle import Manifest
from engine.domains import settle_present
from engine.errors import BackendError, InputError
from engine.faces.align import Face
from engine.faces.paste import paste
from engine.layers import apply_layers
from engine.request import Request

MAX_FRAME_PIXELS = 2048 * 2048  # the paper's network holds a gigabyte a layer at this size


@dataclass(frozen=True)
class Job:
    index: int  # in the call's pictures
    picture: Picture
    faces: list[Face]  # for the region frame, the one reading of the whole picture, if any


def check_frame_size(picture: Picture) -> None:
    height, width, _ = picture.shape
    if height * width > MAX_FRAME_PIXELS:
        raise InputError(
            f"{width}×{height} is past the limit of {MAX_FRAME_PIXELS / 1e6:.1f} megapixels"
            " for a whole frame"
        )


class Editor:
    def __init__(self, backend: Backend, manifest: Manifest) -> None:
        self._backend, self._manifest = backend, manifest

    def encode_style(self, image: Array) -> Array:
        style: Array = self._run(Task.STYLE, {"image": self._pad(image[None])})["style"][0]
        return style

    def edit(self, jobs: list[Job], request: Request) -> None:
        if not request.strength:
            return
        if request.region == "faces":
            for _, alike in groupby(jobs, lambda job: job.picture.dtype):
                self._edit_faces(list(alike), request)
        else:
            for _, alike in groupby(jobs, lambda job: (job.picture.dtype, job.picture.shape)):
                self._edit_frames(list(alike), request)

    def _edit_faces(self, jobs: list[Job], request: Request) -> None:
        edits = [(job, face) for job in jobs for face in job.faces]
        if not edits:
            return
        size = self._manifest.size
        crops = np.stack([face.placement.crop(job.picture, size) for job, face in edits])
        indices, faces = [job.index for job, _ in edits], [face for _, face in edits]
        outputs = self._draw(Task.LAYERS, crops, indices, faces, request)
        for (job, face), crop, layers in zip(edits, crops, outputs, strict=True):
            paste(job.picture, face.placement, crop, layers, request.strength)

    def _edit_frames(self, jobs: list[Job], request: Request) -> None:
        check_frame_size(jobs[0].picture)
        images = np.stack([to_levels(job.picture) for job in jobs])
        # In half precision, a graph could not tell a warp's sampling positions apart.
        can_warp = not self._manifest.edits or self._backend.precision == "fp32"
        finished = request.strength == 1 and images.dtype == np.uint8 and can_warp
        task = Task.FRAME if finished else Task.LAYERS
        indices, faces = [job.index for job in jobs], [face for job in jobs for face in job.faces]
        for job, layers in zip(
            jobs, self._draw(task, images, indices, faces, request), strict=True
        ):
            if finished:
                job.picture[...] = layers["frame"]
            else:
                apply_layers(job.picture, layers, request.strength)

    def _draw(
        self, task: Task, images: Array, indices: list[int], faces: list[Face], request: Request
    ) -> list[Arrays]:
        """The generator's outputs for each image, at the image's size."""
        count, height, width, _ = images.shape
        inputs = {"image": self._pad(images)}
        if request.style is None:
            style = self._run(Task.STYLE, inputs)["style"]
        else:
            style = np.array([request.style_of(index) for index in indices])
        domain = np.stack([request.domain_of(index) for index in indices])
        if faces:
            present = settle_present(np.stack([f.reading for f in faces]), domain, self._manifest)
            domain = domain + request.domain.kept * present
            if self._manifest.edits:
                inputs["present"] = present
        outputs = self._run(task, inputs | {"domain": domain, "style": style})
        return [{k: v[row, :height, :width] for k, v in outputs.items()} for row in range(count)]

    def _pad(self, images: Array) -> Array:
        multiple, least = self._manifest.size_multiple, self._manifest.min_size
        extra = [max(least - side, -side % multiple) for side in images.shape[1:3]]
        if not any(extra):
            return images
        return np.pad(images, [(0, 0), (0, extra[0]), (0, extra[1]), (0, 0)], mode="reflect")

    def _run(self, task: Task, inputs: Arrays) -> Arrays:
        outputs = self._backend.run(task, inputs)
        if not all(v.dtype == np.uint8 or np.isfinite(v).all() for v in outputs.values()):
            raise BackendError(f"the model's output is not finite at {self._backend.precision}")
        return outputs
