"""The DMIT runtime: `Translator` redraws pictures and streams of frames in another domain."""

from engine.errors import BackendError, BundleError, EngineError, InputError, UsageError
from engine.pipeline import Translation
from engine.stream import Stream
from engine.translator import Translator

__all__ = [
    "BackendError",
    "BundleError",
    "EngineError",
    "InputError",
    "Stream",
    "Translation",
    "Translator",
    "UsageError",
]
