"""One face or whole frame of a batch, with what is asked of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from engine.edit.request import Request
from engine.edit.smoothing import Histories
from engine.faces.finder import Face
from engine.pixels.protocol import Tensor
from engine.support.arrays import Array
from engine.support.threads import Turns

PIXELS_AT_ONCE = 32 * 512**2  # of the networks' images; bounds the memory of a crowd or of samples
OBSERVE, SMOOTH = "observe", "smooth"  # the steps that a clip's batches pass in order

Check = Callable[[], object]
Turn = Callable[[str], AbstractContextManager[None]]


@dataclass
class Patch:
    """One image for the networks, on its way from a picture and back."""

    row: int  # of the picture in its batch
    request: Request
    domain: Array
    style: Array | None  # None to keep the picture's own
    strength: float  # of this frame; above 0
    histories: Histories | None  # None outside a clip
    face: Face | None = None  # None for a whole frame
    weight: float = 1.0


def parts_of(images: Tensor, rows: int, turns: Turns, stage: str) -> Iterator[tuple[slice, Turn]]:
    """As many rows as are edited at once, and how they take the stage's turns."""

    def turn(step: str, again: bool) -> AbstractContextManager[None]:
        return turns.take(f"{stage} {step}", again=again)

    count = 1 if rows == 1 else max(1, PIXELS_AT_ONCE // (images.shape[1] * images.shape[2]))
    for start in range(0, rows, count):
        again = start + count < rows
        yield slice(start, start + count if again else None), partial(turn, again=again)


def steps_of(stages: Sequence[str]) -> list[str]:
    return [f"{stage} {step}" for stage in stages for step in (OBSERVE, SMOOTH)]
