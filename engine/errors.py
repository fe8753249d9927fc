"""Every error that the engine raises on purpose. Each message is one line and names the cause."""


class EngineError(Exception):
    exit_status = 1


class UsageError(EngineError, ValueError):
    """The call itself is wrong: an unknown domain, say."""

    exit_status = 2


class InputError(EngineError, ValueError):
    """A picture or a video cannot be used."""


class BundleError(EngineError):
    """A model's folder is incomplete or damaged."""


class BackendError(EngineError):
    """A backend cannot run here, or not as it was asked to."""


def one_line(error: BaseException) -> str:
    """A library's message, fit to quote in ours."""
    return getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
