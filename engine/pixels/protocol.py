"""All that the pipeline asks of a device. OpenCV does it on the host, and PyTorch on a GPU.

The pipeline does its own arithmetic with what NumPy arrays and tensors have in common.
*Images* are (N, H, W, 3) RGB in 0..255, as the graphs take them: uint8, or float32 from deep
pictures. *Maps* are float32 (N, C, H, W). Nothing here waits for the device unless it says so.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from engine.pixels.geometry import Size
from engine.pixels.picture import Picture
from engine.support.arrays import Array
from engine.support.threads import Workers

Tensor = Any  # a NumPy array or a PyTorch tensor, whichever the implementation works on


class Overlay(NamedTuple):
    """Edits, as maps at a network's size. Each makes its picture `warped · (1 − cover) + paint`."""

    paint: Tensor  # RGB
    cover: Tensor | None
    flow: Tensor | None  # the (x, y) offset that each pixel of `warped` comes from


class Batch(Protocol):
    """Pictures of one format. `rows` picks them, and `matrices` map small grids onto those."""

    pictures: Sequence[Picture]

    def crop(self, rows: Sequence[int], matrices: Sequence[Array], size: Size) -> Tensor:
        """Images, sampled bilinearly from a mip level."""

    def resize(self, rows: Sequence[int], size: Size) -> Tensor:
        """Images of whole pictures that have one size. Each pixel is the mean of its area."""

    def previews(self, rows: Sequence[int], side: int) -> list[Picture]:
        """The pictures on the host, no smaller than `side` on their long side. It may wait."""

    def composite(
        self, rows: Sequence[int], matrices: Sequence[Array], overlay: Overlay, *, whole: bool
    ) -> None:
        """Enlarge each overlay bicubically onto a part of its picture, or onto the `whole`."""

    def replace(self, rows: Sequence[int], images: Tensor) -> None:
        """Put images in the place of 8-bit RGB pictures of their size."""

    def finish(self) -> None:
        """Wait until the edits are in the pictures' own planes."""


class Pixels(Protocol):
    name: str
    batch_pixels: int  # a batch of large pictures is sent early, to bound memory

    def active(self) -> AbstractContextManager[object]:
        """Each thread works inside this."""

    def load(self, pictures: Sequence[Picture], workers: Workers) -> Batch: ...

    def upload(self, array: Array) -> Tensor: ...

    def download(self, tensor: Tensor) -> Callable[[], Array]:
        """Start the copy, and give the function that waits for it."""

    def mark(self) -> Callable[[], object]:
        """A function that waits for the work that has been asked for so far."""

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor: ...

    def to_maps(self, channels_last: Tensor) -> Tensor: ...

    def to_images(self, maps: Tensor, like: Tensor) -> Tensor: ...

    def is_known_zero(self, tensor: Tensor) -> bool:
        """For skipping work that would change nothing. False, if looking would mean waiting."""

    def resize(self, maps: Tensor, size: Size) -> Tensor:
        """By area if it shrinks, and bilinearly if it grows."""

    def warp(self, maps: Tensor, flow: Tensor) -> Tensor: ...

    def blur(self, maps: Tensor, weights: Sequence[float]) -> Tensor:
        """The same odd filter along both axes."""

    def dilate(self, maps: Tensor) -> Tensor:
        """The maximum over 3×3."""

    def scan(self, values: Tensor, rates: Tensor) -> Tensor:
        """Each row moves the result by its rate, above 0, toward its value. The first rate is 1."""
