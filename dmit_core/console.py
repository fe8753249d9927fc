"""How this package's commands talk: one line a message, on stderr, and an exit status."""

import argparse
import logging
import os
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dmit_core.messages import run_logged

log = logging.getLogger("dmit_core")


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A file's name may hold a newline or a terminal's escape codes.
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in record.getMessage())
        tqdm.write(f"error: {text}" if record.levelno >= logging.ERROR else text, sys.stderr)


def run_command(command: Callable[[], None]) -> int:
    level = logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR
    return run_logged(lambda: _status_of(command), log, _Lines(), level)


def _status_of(command: Callable[[], None]) -> int:
    try:
        command()
    except (OSError, ValueError, FloatingPointError) as error:
        log.error("%s", " ".join(str(error).split()))
        return 1
    except ModuleNotFoundError as error:
        log.error(
            "this needs %s: in the project's folder, run pip install '.[quality]'", error.name
        )
        return 1
    return 0


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, help="the data's folder, or a pack of it")
    add("--domains", help="names for trainA, trainB, … or for the halves of a pair: day,night")
    add("--captions", help="a CSV file, or a folder of text files, if the data has none")
    add(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help="change a setting of the recipe: translator.steps=2000",
    )


def recipe_changes(args: argparse.Namespace) -> dict[str, Any]:
    changes = dict(args.set)
    if args.domains:
        changes["data.domains"] = [name.strip() for name in args.domains.split(",")]
    if args.captions:
        changes["data.captions"] = args.captions
    return changes


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # a shell takes the quotes off a string
        return key, value
