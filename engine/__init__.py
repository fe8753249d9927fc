"""The DMIT runtime: `Translator` redraws pictures and streams of frames in another domain."""

from importlib import import_module
from typing import TYPE_CHECKING

from engine.errors import BackendError, BundleError, EngineError, InputError, UsageError

if TYPE_CHECKING:
    from engine.edit.span import Span
    from engine.edit.translation import Translation
    from engine.faces.finder import Face
    from engine.pixels.picture import Surface
    from engine.stream import Stream
    from engine.translator import Translator
else:

    def __getattr__(name: str) -> object:
        """OpenCV and NumPy load when they are first needed."""
        if name in __all__:
            return getattr(import_module("engine.translator"), name)
        raise AttributeError(f"module 'engine' has no attribute {name!r}")


__all__ = [
    "BackendError",
    "BundleError",
    "EngineError",
    "Face",
    "InputError",
    "Span",
    "Stream",
    "Surface",
    "Translation",
    "Translator",
    "UsageError",
]
