"""`--tracks` and `--matte`: the files that tell a compositor what was changed."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from engine.cli.direction import Direction
from engine.cli.plan import Move
from engine.edit.translation import Translation
from engine.errors import InputError, UsageError
from engine.media.formats import MATTE_CODECS
from engine.media.kinds import kind_of_ending
from engine.support.atomic import atomic_output

MATTE_PICTURES = "PNG", "TIFF"  # which are lossless, and hold several frames


def check_sidecars(direction: Direction, moves: list[Move], overwrite: bool) -> None:
    paths = [path for path in (direction.tracks, direction.matte) if path]
    if not (paths and moves):
        return
    if len(moves) > 1:
        raise UsageError("--tracks and --matte each name one file, so give one input")
    (move,) = moves
    for path in paths:
        others = [move.source, move.target, *(other for other in paths if other is not path)]
        if any(_is_same(path, other) for other in others):
            raise UsageError(f"{path} is named twice: --tracks and --matte need their own files")
        if path.is_dir():
            raise UsageError(f"{path} is a folder: --tracks and --matte each name one file")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; give --overwrite to replace it")
    formats = MATTE_CODECS if move.kind.is_video else MATTE_PICTURES
    if direction.matte and _format_of(direction.matte) not in formats:
        endings = ".mkv, .mov or .mp4" if move.kind.is_video else ".png or .tif"
        raise UsageError(f"the matte of this input must end in {endings}, which lose nothing")


def _is_same(one: Path, other: Path) -> bool:
    both_exist = one.exists() and other.exists()
    return one.samefile(other) if both_exist else one.resolve() == other.resolve()


def _format_of(path: Path) -> str:
    return kind.format if (kind := kind_of_ending(path)) else ""


class Sidecars:
    def __init__(self, tracks: Any, mattes: Any) -> None:
        self._tracks, self._mattes = tracks, mattes

    def add(self, result: Translation, frame: int, seconds: float) -> None:
        """`frame` counts the output's frames, which are fewer than a live source's."""
        if self._mattes:
            self._mattes.write(result.matte, result.picture)
        if self._tracks:
            faces = [
                {
                    "id": face.id,
                    "box": face.box.round(1).tolist(),
                    "landmarks": face.landmarks.round(1).tolist(),
                    "edited": face.edited,
                }
                for face in result.found
            ]
            line = {"frame": frame, "seconds": round(seconds, 6), "faces": faces}
            print(json.dumps(line), file=self._tracks)


@contextmanager
def open_sidecars(direction: Direction, track: Any = None) -> Iterator[Sidecars]:
    """They get their names if the block ends well. `track` is a video's, and None for a picture."""
    with ExitStack() as files:
        tracks, mattes = None, None
        if direction.tracks:
            path = files.enter_context(atomic_output(direction.tracks))
            tracks = files.enter_context(path.open("w", encoding="utf-8"))
        if direction.matte:
            where = files.enter_context(atomic_output(direction.matte)), _format_of(direction.matte)
            mattes = _matte_writer(*where, track, bool(direction.source))
            files.enter_context(closing(mattes))
        yield Sidecars(tracks, mattes)
        if mattes:
            mattes.finish()


def _matte_writer(path: Path, format_name: str, track: Any, is_live: bool) -> Any:
    if track is None:
        return _MattePages(path, format_name)
    from engine.media.video.matte_writer import MatteWriter

    return MatteWriter(path, format_name, track, from_zero=is_live)


class _MattePages:
    def __init__(self, path: Path, format_name: str) -> None:
        self._path, self._format, self._pages = path, format_name, list[Image.Image]()
        self.close = self._pages.clear

    def write(self, matte: Any, _: object) -> None:
        self._pages.append(Image.fromarray(matte))

    def finish(self) -> None:
        first, *others = self._pages
        first.save(self._path, self._format, save_all=bool(others), append_images=others)
