"""The DMIT runtime: `Translator` redraws pictures and streams of frames in another domain."""

from engine.errors import BackendError, BundleError, EngineError, InputError, UsageError
from engine.translator import Translation, Translator

__all__ = [
    "BackendError",
    "BundleError",
    "EngineError",
    "InputError",
    "Translation",
    "Translator",
    "UsageError",
]
