"""Decides where each input goes, before any work starts."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from engine.edit.request import MAX_SAMPLES
from engine.errors import UsageError
from engine.media.formats import PIPE
from engine.media.kinds import Kind, kind_of_content, kind_of_ending

DEFAULT_FOLDER = Path("translated")
LITTER = ("thumbs.db", "desktop.ini", "__macosx")
# By whether it is a video: the ending and format for a file whose own cannot be written.
STAND_INS = {False: (".png", "PNG"), True: (".mkv", "matroska")}


@dataclass(frozen=True)
class Move:
    source: Path
    target: Path
    kind: Kind  # of the source
    format: str  # of the target
    sample: int = 0

    @property
    def keeps_format(self) -> bool:
        return self.format == self.kind.format

    @property
    def notes(self) -> list[str]:
        return [] if self.kind.format else [f"its format cannot be written, so it is {self.format}"]


@dataclass
class Plan:
    moves: list[Move] = field(default_factory=list)
    failures: list[tuple[Path, str]] = field(default_factory=list)
    done: list[Move] = field(default_factory=list)  # a folder's files that have outputs already
    others: list[Path] = field(default_factory=list)  # files of a folder that are not media


def names_a_file(output: Path) -> bool:
    return output == PIPE or (not output.is_dir() and kind_of_ending(output) is not None)


def make_plan(
    inputs: list[Path], output: Path | None, overwrite: bool, samples: int | None = None
) -> Plan:
    output = output or DEFAULT_FOLDER
    to_file = names_a_file(output)
    if PIPE in inputs and not to_file:
        raise UsageError("a stream needs -o with a video's name, or -o -")
    if to_file and (len(inputs) > 1 or inputs[0].is_dir()):
        raise UsageError(f"{output} names one file, but there are several inputs: give a folder")
    if not to_file and output.is_file():
        raise UsageError(f"{output} is a file, but not a picture or a video: give a folder")

    plan = Plan()
    named, found = [], []
    for source in dict.fromkeys(inputs):
        if source.is_dir():
            root = output / source.resolve().name if len(inputs) > 1 else output
            kinds = {file: kind_of_content(file) for file in _walk(source, output.resolve(), plan)}
            plan.others += [file for file, kind in kinds.items() if not kind]
            found += [_like(f, root / f.relative_to(source), k) for f, k in kinds.items() if k]
            if not any(kinds.values()):
                plan.failures.append((source, "it has no pictures or videos"))
        elif source != PIPE and not source.exists():
            plan.failures.append((source, "no such file or folder"))
        elif not (kind := kind_of_content(source)):
            plan.failures.append((source, "not a picture or a video of a kind that can be read"))
        elif to_file:
            named.append(_as_named(source, output, kind))
        else:
            named.append(_like(source, output / source.name, kind))
    if samples is not None:
        named, found = _sampled(named, samples), _sampled(found, samples)
    _refuse_clashes(named + found)

    for move in named:
        if move.target.exists() and not overwrite:
            plan.failures.append(
                (move.source, f"{move.target} exists; give --overwrite to replace it")
            )
        else:
            plan.moves.append(move)
    for move in found:
        (plan.moves if overwrite or not move.target.exists() else plan.done).append(move)
    return plan


def _like(source: Path, target: Path, kind: Kind) -> Move:
    if kind.format:
        return Move(source, target, kind, kind.format)
    ending, stand_in = STAND_INS[kind.is_video]
    return Move(source, target.with_name(target.name + ending), kind, stand_in)


def _as_named(source: Path, target: Path, kind: Kind) -> Move:
    wanted = kind_of_ending(target)
    if not wanted or wanted.is_video != kind.is_video:
        raise UsageError(f"{source} and {target} must both be pictures or videos")
    if not wanted.format:
        raise UsageError(f"{target.suffix} files can be read, but not written")
    return Move(source, target, kind, wanted.format)


def _sampled(moves: list[Move], count: int) -> list[Move]:
    """photo.jpg goes to photo-1.jpg, photo-2.jpg and so on."""
    return [
        replace(move, target=move.target.with_stem(f"{move.target.stem}-{k + 1}"), sample=k)
        for move in moves
        for k in range(min(count, MAX_SAMPLES))
    ]


def _walk(folder: Path, output: Path, plan: Plan) -> Iterator[Path]:
    def wanted(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in LITTER

    def unreadable(error: OSError) -> None:
        plan.failures.append((Path(error.filename), str(error.strerror)))

    for parent, folders, files in os.walk(folder, onerror=unreadable):
        inside = (name for name in folders if Path(parent, name).resolve() != output)
        folders[:] = sorted(filter(wanted, inside))
        yield from (Path(parent, name) for name in sorted(filter(wanted, files)))


def _refuse_clashes(moves: list[Move]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    sources = {identity(move.source) for move in moves if move.source.exists()}
    taken: dict[Path, Move] = {}
    for move in moves:
        if move.target.exists() and identity(move.target) in sources:
            raise UsageError(f"{move.target} is an input, and would be lost: give another output")
        if (other := taken.setdefault(move.target, move)) is not move:
            raise UsageError(f"{other.source} and {move.source} would both go to {move.target}")
