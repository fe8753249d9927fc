"""Run a recipe. The same command resumes a run that was stopped."""

import argparse
import math
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import torch

from dmit_core.console import add_data_arguments, log, recipe_changes, run_command
from dmit_core.training import distributed
from dmit_core.training.loop import SAVE_SECONDS
from dmit_core.training.machine import PRECISIONS, choose_machine
from dmit_core.training.recipe import STAGES, load_recipe
from dmit_core.training.run import Run


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m dmit_core.train", description=__doc__)
    add = parser.add_argument
    add("recipe", help="a bundled recipe's name, such as folders or faces, or a TOML file")
    add_data_arguments(parser)
    add("-o", "--output", type=Path, help="the run's folder (default runs/RECIPE)")
    add("--from", dest="origin", type=Path, metavar="FOLDER", help="a run or bundle to fine-tune")
    add("--only", choices=STAGES, help="train one stage alone")
    add("--minutes", type=float, default=math.inf, help="save and stop after this long")
    add("--save-seconds", type=float, default=SAVE_SECONDS, help="between checkpoints (default 60)")
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--precision", choices=["auto", *PRECISIONS], default="auto")
    add("--compile", action="store_true", help="use torch.compile: a slow start, then faster steps")
    add("--workers", type=int, help="processes that load pictures (default: up to 12 on a GPU)")
    add("--no-tensorboard", dest="tensorboard", action="store_false", help="write no curves")
    return parser.parse_args(argv)


def train(args: argparse.Namespace) -> None:
    deadline = time.monotonic() + 60 * args.minutes
    if args.tensorboard and not find_spec("tensorboard"):
        raise ValueError("curves need tensorboard: install it, or give --no-tensorboard")
    recipe = load_recipe(args.recipe, recipe_changes(args))
    folder = args.output or Path("runs", Path(args.recipe).stem)
    machine = choose_machine(
        args.device, args.precision, compiled=args.compile, workers=args.workers
    )
    torch.backends.cudnn.benchmark = True  # every step has the same shapes
    log.info("training on %s in %s, into %s", machine.device, machine.precision, folder)
    run = Run(recipe, folder, machine, args.origin, deadline, args.save_seconds, args.tensorboard)
    with distributed.joined(machine.device):
        finished = run.train(args.data, args.only)
    log.info("finished" if finished else "time is up: the same command goes on from here")


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    return run_command(lambda: train(args))


if __name__ == "__main__":
    sys.exit(main())
