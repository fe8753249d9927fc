"""Decides where each input goes, before any work starts."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from engine.edit.request import MAX_SAMPLES
from engine.errors import UsageError
from engine.media.formats import PIPE, VIDEO_FORMATS
from engine.media.images import FORMATS

DEFAULT_FOLDER = Path("translated")
LITTER = ("thumbs.db", "desktop.ini", "__macosx")


@dataclass(frozen=True)
class Move:
    source: Path
    target: Path
    sample: int = 0


@dataclass
class Plan:
    moves: list[Move] = field(default_factory=list)
    failures: list[tuple[Path, str]] = field(default_factory=list)
    done: int = 0  # files of a folder whose outputs are there already
    others: list[Path] = field(default_factory=list)  # files of a folder that are not media


def is_video(path: Path) -> bool:
    return path == PIPE or path.suffix.lower() in VIDEO_FORMATS


def is_media(path: Path) -> bool:
    return is_video(path) or path.suffix.lower() in FORMATS


def make_plan(
    inputs: list[Path], output: Path | None, overwrite: bool, samples: int | None = None
) -> Plan:
    output = output or DEFAULT_FOLDER
    to_file = output == PIPE or (is_media(output) and not output.is_dir())
    if PIPE in inputs and not to_file:
        raise UsageError("a stream on stdin needs -o with a video's name, or -o -")
    if (PIPE in inputs and sys.stdin.isatty()) or (output == PIPE and sys.stdout.isatty()):
        raise UsageError("- stands for a Y4M stream, and cannot be a terminal")
    if to_file and (len(inputs) > 1 or inputs[0].is_dir()):
        raise UsageError(f"{output} names one file, but there are several inputs: give a folder")
    if not to_file and output.is_file():
        raise UsageError(f"{output} is a file, but not a picture or a video: give a folder")

    plan = Plan()
    named, found = [], []
    for source in dict.fromkeys(inputs):
        if source.is_dir():
            root = output / source.resolve().name if len(inputs) > 1 else output
            files = list(_walk(source, output.resolve(), plan))
            plan.others += [file for file in files if not is_media(file)]
            media = [Move(f, root / f.relative_to(source)) for f in files if is_media(f)]
            if not media:
                plan.failures.append((source, "it has no pictures or videos"))
            found += media
        elif source != PIPE and not source.exists():
            plan.failures.append((source, "no such file or folder"))
        elif not is_media(source):
            endings = " ".join([*FORMATS, *VIDEO_FORMATS])
            plan.failures.append((source, f"not a picture or a video; these are read: {endings}"))
        else:
            named.append(Move(source, output if to_file else output / source.name))
    if samples is not None:
        named, found = _sampled(named, samples), _sampled(found, samples)
    _refuse_clashes(named + found)

    for move in named:
        if move.target.exists() and not overwrite:
            plan.failures.append((move.target, "it exists; give --overwrite to replace it"))
        else:
            plan.moves.append(move)
    to_do = [move for move in found if overwrite or not move.target.exists()]
    plan.moves += to_do
    plan.done = len(found) - len(to_do)
    return plan


def _sampled(moves: list[Move], count: int) -> list[Move]:
    """photo.jpg goes to photo-1.jpg, photo-2.jpg and so on."""
    return [
        Move(move.source, move.target.with_stem(f"{move.target.stem}-{sample + 1}"), sample)
        for move in moves
        for sample in range(min(count, MAX_SAMPLES))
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
        if is_video(move.source) != is_video(move.target):
            raise UsageError(f"{move.source} and {move.target} must both be pictures or videos")
        if move.target.exists() and identity(move.target) in sources:
            raise UsageError(f"{move.target} is an input, and would be lost: give another output")
        if (other := taken.setdefault(move.target, move)) is not move:
            raise UsageError(f"{other.source} and {move.source} would both go to {move.target}")
