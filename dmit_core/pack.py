"""Pack a recipe's data into one small file, which trains on a machine with no network."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from dmit_core.console import add_data_arguments, recipe_changes, run_command
from dmit_core.data.celebamask import merge_masks
from dmit_core.data.layouts import open_data
from dmit_core.data.packed import write_pack
from dmit_core.pretrained import download_resnet18
from dmit_core.training.recipe import load_recipe
from dmit_core.training.sentences import embeddings_of


def pack(args: argparse.Namespace) -> None:
    if args.output.exists():
        raise ValueError(f"{args.output} exists: give another output")
    recipe = load_recipe(args.recipe, recipe_changes(args))
    data = open_data(args.data, recipe.data, recipe.size).checked()
    embeddings_of(data)
    if recipe.needs_masks:
        data = merge_masks(data)
    if (
        recipe.parser
        or recipe.mouth
        or recipe.recogniser
        or (recipe.translator and recipe.translator.critic == "features")
    ):
        data = replace(data, backbone=data.backbone or download_resnet18())
    args.output.parent.mkdir(parents=True, exist_ok=True)
    write_pack(data, recipe.data.layout, args.output, int(args.megabytes * 1e6))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m dmit_core.pack", description=__doc__)
    parser.add_argument("recipe", help="a bundled recipe's name, or a TOML file")
    add_data_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    parser.add_argument("--megabytes", type=float, default=50, help="at most (default 50)")
    args = parser.parse_args(argv)
    return run_command(lambda: pack(args))


if __name__ == "__main__":
    sys.exit(main())
