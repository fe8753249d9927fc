"""What a command line asks of one file besides its edit: when, which sidecars, and live links."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from engine.edit.request import Options
from engine.edit.span import Span
from engine.media.address import Address


@dataclass(frozen=True)
class Direction:
    span: Span = field(default_factory=Span)
    tracks: Path | None = None
    matte: Path | None = None
    # Each takes the place of the pipe in the job's one move.
    source: Address | None = None
    sink: Address | None = None

    def timed(self, options: Options, timing: Callable[[int], tuple[float, float]]) -> Options:
        """`timing` gives the time and the duration of a frame, in seconds, from its number."""
        if self.span == Span():
            return options
        strength = options["strength"]
        assert isinstance(strength, float)
        return options | {"strength": lambda number: strength * self.span(*timing(number))}
