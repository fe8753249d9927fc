"""Where the engine keeps what it can fetch or build again, and the disk cache for what it builds.

An entry is one file: a checksum, then the content. The file's name holds a digest of the key, and
the checksum covers that name, so a file that was renamed or copied over another counts as damaged.
"""

import hashlib
import logging
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from engine.errors import one_line
from engine.support.atomic import atomic_output

log = logging.getLogger(__name__)

T = TypeVar("T")

SOURCE_ROOT = Path(__file__).parents[2]
SUFFIX, CHECKSUM_BYTES = ".blob", 4


def cache_path(*parts: str) -> Path:
    try:
        root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    except RuntimeError:
        root = _temporary_root().name
    return Path(root, "dmit", *parts)


@cache
def _temporary_root() -> TemporaryDirectory[str]:
    log.warning("there is no home folder, so nothing is cached between runs: set XDG_CACHE_HOME")
    return TemporaryDirectory(prefix="dmit-")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def source_digest(root: Path, folders: tuple[str, ...]) -> str:
    """A digest of the Python files directly in each folder. It reads them, and imports none."""
    files = (file for folder in folders for file in sorted((root / folder).glob("*.py")))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


@dataclass
class DiskCache:
    folder: str  # under `cache_path()`
    contents: str  # what a warning calls the entries
    max_bytes: int  # above it, the least recently used entries are deleted
    sources: tuple[str, ...] = ()  # the folders whose code shapes an entry; part of every key
    locks: bool = False  # for long builds: a second process waits instead of building too

    def entry(self, label: str, key: object) -> "CacheEntry":
        """`repr(key)` must state all that the content depends on, apart from `sources`."""
        identity = repr((key, source_digest(SOURCE_ROOT, self.sources)))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:32]
        return CacheEntry(self, label, cache_path(self.folder, f"{label}-{digest}{SUFFIX}"))


@dataclass(frozen=True)
class CacheEntry:
    owner: DiskCache
    label: str
    path: Path

    def get(self, load: Callable[[bytes], T], build: Callable[[], tuple[T, bytes]]) -> T:
        """The cached value, or else the one that `build` returns with the bytes to store for it.

        `load` raises `ValueError` or `RuntimeError` for bytes that it cannot use.
        """
        if (value := self._load(load)) is not None:
            return value
        with self._lock() if self.owner.locks else nullcontext():
            if self.owner.locks and (value := self._load(load)) is not None:
                return value  # another process built it while this one waited
            built, content = build()
            self.write(content)
        return built

    def read(self) -> bytes | None:
        """The content, or None if the entry is missing or damaged."""
        try:
            with self.path.open("rb", buffering=0) as file:
                checksum, content = file.read(CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if checksum != self._checksum(content):
            return None
        with suppress(OSError):  # a read-only cache is still usable
            os.utime(self.path)
        return content

    def write(self, content: bytes) -> None:
        """A cache that cannot be written costs a warning, and does not stop the job."""
        try:
            with atomic_output(self.path) as partial:
                partial.write_bytes(self._checksum(content) + content)
        except OSError as error:
            folder, cause = self.path.parent, one_line(error)
            _warn_once(f"{self.owner.contents} cannot be kept in {folder}: {cause}")
        _evict(self.path.parent, self.owner.max_bytes)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _load(self, load: Callable[[bytes], T]) -> T | None:
        if (content := self.read()) is not None:
            with suppress(ValueError, RuntimeError):
                return load(content)
        return None

    def _checksum(self, content: bytes) -> bytes:
        # CRC-32 and not SHA-256, because every warm start pays for it.
        return zlib.crc32(content, zlib.crc32(self.path.name.encode())).to_bytes(CHECKSUM_BYTES)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        from filelock import FileLock, Timeout  # installed with the backends that lock

        with ExitStack() as held:
            with suppress(OSError):  # the folder cannot be written, which `write` will report
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.path.with_suffix(".lock"))
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    log.info("waiting for another process to build %s", self.label)
                    held.enter_context(lock)
            yield


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _evict(folder: Path, room: int) -> None:
    with suppress(OSError):  # another process is evicting too
        # A name that starts with a dot is an entry that another process is still writing.
        files = [(file.stat(), file) for file in folder.glob(f"[!.]*{SUFFIX}")]
        for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime):
            if (room := room - status.st_size) < 0:
                file.unlink()
