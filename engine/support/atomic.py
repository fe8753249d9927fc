"""Nothing half-written ever stands under a final name."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TAG_LENGTH = 16


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """A hidden file to write, which becomes `path` if the block ends well."""
    created = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{_tag(path)}{secrets.token_hex(6)}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        with suppress(OSError):  # someone else has put a file there since
            for folder in created:
                folder.rmdir()
        raise


def remove_leftovers(paths: list[Path]) -> None:
    """Delete what killed runs had written toward those of `paths` that are now complete."""
    complete = {(path.parent, _tag(path)) for path in paths if path.is_file()}
    for folder in {folder for folder, _ in complete}:
        for partial in folder.glob(".*.partial*"):
            if (folder, partial.name[1 : 1 + TAG_LENGTH]) in complete:
                partial.unlink(missing_ok=True)


def _tag(path: Path) -> str:
    """Stands for the name, which may be too long to add to."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:TAG_LENGTH]
