"""What the training commands and the engine's share: how a run's messages begin and end."""

import logging
from collections.abc import Callable


def run_logged(
    command: Callable[[], int], log: logging.Logger, handler: logging.Handler, level: int
) -> int:
    """The command's exit status. `log` goes to `handler` for as long as it runs."""
    log.addHandler(handler)
    log.setLevel(level)
    try:
        return command()
    except KeyboardInterrupt:
        log.error("interrupted")
        return 130
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
