"""python -m engine.run: translate pictures, folders and videos into another domain."""

import sys

from engine.cli.arguments import parse_arguments
from engine.support.console import run_command
from engine.support.signals import run_until_signal


def run(argv: list[str] | None) -> int:
    args = parse_arguments(argv)
    from engine.cli import job  # only now, so that --help waits for no library

    return job.run(args)


def main(argv: list[str] | None = None) -> int:
    return run_command(lambda: run(argv))


if __name__ == "__main__":
    sys.exit(run_until_signal(main))
