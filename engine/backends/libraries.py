"""Imports the inference libraries without the usage reports that both send by default."""

import os
import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from engine.errors import BackendError

_CONVERTER = "openvino.tools.ovc"


def import_openvino() -> ModuleType:
    """OpenVINO reports from its model converter, which it imports if it can and we never use."""
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]


def openvino_core() -> Any:
    """One for the process. Each swaps in a signal stack of its own, so if two are freed out of
    order, the next signal lands on freed memory.
    """
    core, process = _core()
    if process != os.getpid():  # it would wait for ever on threads that only the parent has
        raise BackendError(
            "OpenVINO cannot run in a process that was forked after it had started: use"
            ' multiprocessing.get_context("spawn"), or make the first Translator after the fork'
        )
    return core


@cache
def _core() -> tuple[Any, int]:
    return import_openvino().Core(), os.getpid()


def import_onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library starts
    onnxruntime = import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()
    return onnxruntime
