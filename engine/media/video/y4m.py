"""The two ends of a Y4M stream, where FFmpeg through PyAV would lose something in silence."""

from fractions import Fraction
from io import FileIO
from pathlib import Path

from engine.media.formats import PIPE

STDIN, STDOUT = 0, 1
BUFFER_BYTES = 1 << 20


class Inlet:
    """Counts its bytes, since the demuxer takes half a frame for the stream's end."""

    def __init__(self, path: Path) -> None:
        self._file = FileIO(STDIN, closefd=False) if path == PIPE else FileIO(path)
        self.close, self.position = self._file.close, 0

    def read(self, size: int) -> bytes:
        data = self._file.read(size)  # unbuffered, so a live frame does not wait for the next
        self.position += len(data)
        return data


class Outlet:
    """Puts the shape of the pixels in the header, which PyAV has no way to set."""

    def __init__(self, path: Path, pixel_aspect: Fraction | None) -> None:
        self._file = FileIO(STDOUT, "w", closefd=False) if path == PIPE else FileIO(path, "w")
        self.close, self._aspect = self._file.close, pixel_aspect

    def write(self, data: bytes) -> None:
        if self._aspect:
            data = data.replace(b" A0:0 ", b" A%d:%d " % self._aspect.as_integer_ratio(), 1)
            self._aspect = None
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]
