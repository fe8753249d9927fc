"""What became of each file of a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from engine.cli.plan import Move
from engine.edit.translation import Translation
from engine.errors import InputError, one_line
from engine.media.formats import PIPE


@dataclass
class Outcome:
    input: str
    output: str | None
    status: str = "written"  # or "copied", "skipped" or "failed"
    frames: int = 0
    faces: int = 0
    unchanged: int = 0  # frames
    outside: int = 0  # those of them whose strength was 0, as before --start
    dropped: int = 0  # frames of a live source
    notes: list[str] = field(default_factory=list)  # what the output has not kept of the input
    error: str | None = None

    @classmethod
    def of(cls, move: Move, status: str = "written") -> "Outcome":
        return cls(str(move.source), str(move.target), status)

    @property
    def is_made(self) -> bool:
        return self.status in ("written", "copied")

    def count(self, result: Translation) -> None:
        self.frames += 1
        self.faces += result.faces
        self.unchanged += not result.changed
        self.outside += not result.strength

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A file that fails counts for nothing, and does not stop the others."""
        try:
            yield
        except (InputError, OSError) as error:
            is_of_output = isinstance(error, OSError) and str(error.filename) != self.input
            self.error = one_line(error) + f" (writing {self.output})" * is_of_output
            self.status = "failed"
            if self.output != str(PIPE):  # whose reader has had a part
                self.notes = []
            self.frames = self.faces = self.unchanged = self.outside = 0


@dataclass
class Listener:
    """Is told of a job as it goes, from any of its threads."""

    told: Callable[[Outcome], None]  # when a file is done, and before that of a pipe's notes
    advanced: Callable[[], object] = field(default=lambda: None)  # by one frame
