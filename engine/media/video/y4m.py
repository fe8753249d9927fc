"""The two ends of a Y4M stream, where FFmpeg through PyAV would lose something in silence."""

import os
import select
from io import FileIO
from pathlib import Path
from threading import Event
from typing import Self

from engine.media.formats import PIPE

STDIN, STDOUT = 0, 1
SIGNATURE = b"YUV4MPEG2"
POLL_SECONDS = 0.05


def is_y4m(path: Path) -> bool:
    if path == PIPE or not path.is_file():  # reading a pipe would use it up
        return path == PIPE or path.suffix.lower() == ".y4m"
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


class Inlet:
    """Counts its bytes, since the demuxer takes half a frame for the stream's end."""

    def __init__(self, path: Path, stop: Event | None) -> None:
        self._file = FileIO(STDIN, closefd=False) if path == PIPE else FileIO(path)
        self._stop, self.position = stop if os.name == "posix" else None, 0

    def wait(self) -> bool:
        """Until there is something to read. False if the stream is to stop first."""
        while self._stop and not select.select([self._file], [], [], POLL_SECONDS)[0]:
            if self._stop.is_set():
                return False
        return True

    def read(self, size: int) -> bytes:
        if not self.wait():
            return b""
        data = self._file.read(size)  # unbuffered, so a live frame does not wait for the next
        self.position += len(data)
        return data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


class Outlet:
    def __init__(self, path: Path) -> None:
        self._file = FileIO(STDOUT, "w", closefd=False) if path == PIPE else FileIO(path, "w")
        self.close = self._file.close

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:  # a pipe may take only a part
            rest = rest[self._file.write(rest) :]
