"""The error that export adds to the engine's."""

from engine.errors import EngineError


class ExportError(EngineError):
    """A checkpoint cannot be read, or its export does not match it."""
