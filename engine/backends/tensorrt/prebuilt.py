"""Remembers that `export.tensorrt` has built a bundle's engines. It loads no library."""

from engine.backends.libcuda import Gpu
from engine.bundle import Bundle
from engine.support.cache import CacheEntry, DiskCache

ENGINES = DiskCache(
    "tensorrt",
    "TensorRT engines",
    max_bytes=4 << 30,
    sources=(
        "dmit_core",
        "engine/backends",
        "engine/backends/gpu",
        "engine/backends/tensorrt",
        "engine/bundle",
    ),
    locks=True,
)


def prebuilt_precision(bundle: Bundle, gpu: Gpu) -> str | None:
    """That of the fastest engines, if they have been built."""
    return (_entry(bundle, gpu).read() or b"").decode() or None


def record_prebuilt(bundle: Bundle, gpu: Gpu, precision: str) -> None:
    _entry(bundle, gpu).write(precision.encode())


def _entry(bundle: Bundle, gpu: Gpu) -> CacheEntry:
    return ENGINES.entry("prebuilt", (bundle.identity, gpu))
