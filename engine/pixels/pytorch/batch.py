"""A batch on a device: each plane of its pictures is stacked in one tensor."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from engine.pixels.colours import RGB_8
from engine.pixels.geometry import Size, Window, scaled, stretch
from engine.pixels.picture import Picture, Plane
from engine.pixels.protocol import Overlay
from engine.pixels.pytorch.composite import composite
from engine.pixels.pytorch.sample import PlaneStack, crop, resize, to_images, to_maps, transform
from engine.pixels.pytorch.transfer import Transfer
from engine.support.arrays import Array
from engine.support.threads import Workers

THREADED_BYTES = 1 << 20  # a smaller copy is done before a thread could start on it


class DeviceBatch:
    def __init__(self, pictures: Sequence[Picture], workers: Workers, transfer: Transfer) -> None:
        self.pictures, self._workers, self._transfer = pictures, workers, transfer
        self._colours, self._on_host = pictures[0].colours, pictures[0].on_host
        self._planes = list(zip(*(picture.planes for picture in pictures), strict=True))
        self._written: list[list[Window]] = [[] for _ in self._planes]
        self._edited: set[int] = set()
        self._stacks = [self._stack(planes) for planes in self._planes]

    def crop(self, rows: Sequence[int], matrices: Sequence[Array], size: Size) -> Tensor:
        return self._to_images([crop(stack, rows, matrices, size) for stack in self._stacks])

    def resize(self, rows: Sequence[int], size: Size) -> Tensor:
        own = self.pictures[rows[0]].size
        if self._colours is RGB_8 and size == own:
            return self._stacks[0].values.index_select(0, self._transfer.upload(np.array(rows)))
        images = [
            self._to_images([_resized(stack, part, size) for stack in self._stacks])
            for part in self._transfer.in_parts(rows, [own])
        ]
        return torch.cat(images)

    def previews(self, rows: Sequence[int], side: int) -> list[Picture]:
        if self._on_host:
            return [self.pictures[row] for row in rows]
        sizes = [self.pictures[row].size for row in rows]
        small = [scaled(size, min(1, side / max(size))) for size in sizes]
        matrices = [stretch(*pair) for pair in zip(small, sizes, strict=True)]
        width, height = map(max, zip(*small, strict=True))
        parts = [
            self.crop([rows[i] for i in part], [matrices[i] for i in part], (width, height)).byte()
            for part in self._transfer.in_parts(range(len(rows)), sizes)
        ]
        images = self._transfer.download(torch.cat(parts))()
        return [
            Picture([Plane(image[: tiny[1], : tiny[0]], stretch(size, tiny))], size, RGB_8, list)
            for image, size, tiny in zip(images, sizes, small, strict=True)
        ]

    def composite(
        self, rows: Sequence[int], matrices: Sequence[Array], overlay: Overlay, *, whole: bool
    ) -> None:
        paint, cover, _ = overlay
        if self._colours is not RGB_8:
            maps = paint if cover is None else torch.cat([paint, cover], dim=1)
            from_rgb = self._colours.from_rgb[:, : maps.shape[1]].astype(np.float32)
            paint = transform(maps, self._transfer.upload(from_rgb))
        paints = paint.split([stack.values.shape[3] for stack in self._stacks], dim=1)
        for stack, own, written in zip(self._stacks, paints, self._written, strict=True):
            one = overlay._replace(paint=own)
            written += composite(stack, rows, matrices, one, whole, self._colours)
        self._edited.update(rows)

    def replace(self, rows: Sequence[int], images: Tensor) -> None:
        if list(rows) == list(range(len(self.pictures))):
            self._stacks[0].values.copy_(images)
        else:
            self._stacks[0].values[self._transfer.upload(np.array(rows))] = images
        self._written[0].append(Window(0, 0, *self.pictures[rows[0]].size))
        self._edited.update(rows)

    def finish(self) -> None:
        """Only the window that holds all of the edits is copied back."""
        copies = []
        for stack, planes, written in zip(self._stacks, self._planes, self._written, strict=True):
            if not written:
                continue
            ends = np.array(written)
            window = Window(*ends[:, :2].min(0).tolist(), *ends[:, 2:].max(0).tolist())
            values = stack.values[:, *window.slices]
            source = self._transfer.download(values) if self._on_host else values
            copies.append((planes, window, source))
        for planes, window, source in copies:
            edited = source() if callable(source) else source
            targets = {row: self._held(planes[row])[window.slices] for row in self._edited}
            self._copy([(t, edited[row, : len(t), : t.shape[1]]) for row, t in targets.items()])
        self._transfer.mark()()

    def _stack(self, planes: Sequence[Plane]) -> PlaneStack:
        sizes = [plane.size for plane in planes]
        width, height = map(max, zip(*sizes, strict=True))
        shape = len(planes), height, width, planes[0].pixels.shape[2]
        dtype = torch.int16 if self._colours.is_deep else torch.uint8
        if self._on_host:
            values = self._transfer.staging(shape, dtype)
        else:
            values = torch.empty(shape, dtype=dtype, device=self._transfer.device)
        rows = zip(values.numpy() if self._on_host else values, planes, sizes, strict=True)
        self._copy([(row[:h, :w], self._held(plane)) for row, plane, (w, h) in rows])
        if self._on_host:
            values = self._transfer.upload_staged(values)
        return PlaneStack(values, sizes, [plane.matrix for plane in planes], self._transfer)

    def _held(self, plane: Plane) -> Array | Tensor:
        """A view of the plane in the type of its stack."""
        if not self._colours.is_deep:
            return plane.pixels
        return plane.pixels.view(np.int16 if self._on_host else torch.int16)

    def _copy(self, pairs: list[tuple[Array | Tensor, Array | Tensor]]) -> None:
        def copy(pair: tuple[Array | Tensor, Array | Tensor]) -> None:
            pair[0][...] = pair[1]  # type: ignore[assignment]

        threaded = self._on_host and pairs[0][0].nbytes >= THREADED_BYTES
        list((self._workers.map if threaded else map)(copy, pairs))

    def _to_images(self, planes: list[Tensor]) -> Tensor:
        maps = planes[0] if len(planes) == 1 else torch.cat(planes, dim=1)
        if self._colours is not RGB_8:
            maps = transform(maps, self._to_rgb).clamp_(0, 255)
        return to_images(maps, torch.float32 if self._colours.is_deep else torch.uint8)

    @cached_property
    def _to_rgb(self) -> Tensor:
        return self._transfer.upload(self._colours.to_rgb.astype(np.float32))


def _resized(stack: PlaneStack, rows: Sequence[int], size: Size) -> Tensor:
    """The pictures have one size, and are shown with one rotation."""
    (a, b), (c, d) = stack.matrices[rows[0]][:2, :2].tolist()
    values = stack.values[stack.transfer.upload(np.array(rows))]
    maps = resize(to_maps(values), size if a else size[::-1])
    if flipped := [axis for axis, sign in ((2, c + d), (3, a + b)) if sign < 0]:
        maps = maps.flip(flipped)
    return maps if a else maps.transpose(2, 3)
