"""Keeps OpenVINO's compiled graphs on disk, so that a later run neither reads nor compiles ONNX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.backends.libraries import import_openvino
from engine.support.cache import DiskCache

GRAPHS = DiskCache(
    "openvino",
    "compiled graphs",
    max_bytes=512 << 20,
    sources=("dmit_core", "engine/backends", "engine/backends/openvino", "engine/bundle"),
)


def cached(core: Any, key: object, config: dict[str, object], build: Callable[[], Any]) -> Any:
    """The compiled model. `repr(key)` must state all that `build` depends on."""

    def build_and_export() -> tuple[Any, bytes]:
        compiled = build()
        return compiled, compiled.export_model().getvalue()

    entry = GRAPHS.entry("graph", (key, config, import_openvino().get_version(), _processor(core)))
    return entry.get(lambda blob: core.import_model(blob, "CPU", config), build_and_export)


def _processor(core: Any) -> object:
    """Virtual machines give one name to CPUs with different instruction sets, so it is not enough.

    NumPy reports the vector extensions, and OpenVINO the number formats that have instructions.
    """
    return (
        core.get_property("CPU", "FULL_DEVICE_NAME"),
        core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"),
        np.show_config("dicts").get("SIMD Extensions"),
    )
