"""How every command talks: one line a message, on stderr, and an exit status."""

import argparse
import logging
import warnings
from collections.abc import Callable
from typing import NoReturn

from dmit_core.messages import run_logged
from engine.errors import EngineError, UsageError, one_line

log = logging.getLogger("engine")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # A file's name may hold a newline or a terminal's escape codes.
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in record.getMessage())
        return f"error: {text}" if record.levelno >= logging.ERROR else text


def run_command(command: Callable[[], int]) -> int:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    return run_logged(lambda: _status_of(command), log, handler, logging.INFO)


def _status_of(command: Callable[[], int]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # what matters is raised as an error
            return command()
    except EngineError as error:
        log.error("%s", error)
        return error.exit_status
    except OSError as error:
        log.error("%s", f"{error.filename}: {one_line(error)}" if error.filename else error)
        return 1
