"""Nothing half-written ever stands under a final name."""

import hashlib
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TAG_LENGTH = 16

_unfinished: dict[Path, list[Path]] = {}  # each with the folders that were made for it


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """A hidden file to write, which becomes `path` if the block ends well."""
    partial = path.with_name(f".{_tag(path)}{secrets.token_hex(6)}.partial{path.suffix}")
    _unfinished[partial] = [folder for folder in path.parents if not folder.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(partial, "ab"):
            yield partial
            partial.replace(path)
    except BaseException:
        _discard(partial)
        raise
    finally:
        _unfinished.pop(partial, None)


def discard_unfinished() -> None:
    """For a process that must end at once, whatever its threads are writing."""
    for partial in list(_unfinished):
        _discard(partial)


def remove_leftovers(paths: list[Path]) -> None:
    """Delete what killed runs had written toward those of `paths` that are now complete."""
    complete = {(path.parent, _tag(path)) for path in paths if path.is_file()}
    for folder in {folder for folder, _ in complete}:
        for partial in folder.glob(".*.partial*"):
            if (folder, partial.name[1 : 1 + TAG_LENGTH]) in complete:
                with suppress(OSError), _locked(partial, "r+b"):  # or its run is still alive
                    partial.unlink()


@contextmanager
def _locked(path: Path, mode: str) -> Iterator[None]:
    """The lock ends with its process. Windows needs none, as it deletes no file that is open."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    with path.open(mode) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # this file system has no locks
            pass
        yield


def _discard(partial: Path) -> None:
    with suppress(OSError):  # someone else has put a file in one of the folders since
        partial.unlink(missing_ok=True)
        for folder in _unfinished.get(partial, ()):
            folder.rmdir()


def _tag(path: Path) -> str:
    """Stands for the name, which may be too long to add to."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:TAG_LENGTH]
