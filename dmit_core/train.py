"""python -m dmit_core.train: run a recipe. The same command resumes a run that was stopped."""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

import torch

from dmit_core.checkpoint import READER_FILE, TRANSLATOR_FILE
from dmit_core.faces import FACE_BOX, FACE_GROUPS, LANDMARKS
from dmit_core.training.celeba import read_celeba
from dmit_core.training.loop import train
from dmit_core.training.reader import ReaderStage
from dmit_core.training.recipe import Recipe, load_recipe
from dmit_core.training.translator import TranslatorStage


def run(
    recipe: Recipe,
    data: Path,
    output: Path,
    device: torch.device,
    *,
    only: str | None = None,
    compiled: bool = False,
) -> None:
    faces = read_celeba(data, "train")
    output.mkdir(parents=True, exist_ok=True)
    about = {"size": recipe.size, "licence": recipe.licence, "groups": FACE_GROUPS}
    if recipe.reader and only != "translator":
        torch.manual_seed(recipe.reader.seed)
        reader = ReaderStage(faces, recipe.reader, recipe.size, device)
        details = {"recipe": asdict(recipe.reader), "landmarks": LANDMARKS, "box": FACE_BOX}
        train(reader, recipe.reader, output / READER_FILE, about | details)
    if recipe.translator and only != "reader":
        torch.manual_seed(recipe.translator.seed)
        translator = TranslatorStage(faces, recipe.translator, recipe.size, device)
        if compiled:
            translator.objective.compile()
        details = {"recipe": asdict(recipe.translator)}
        train(translator, recipe.translator, output / TRANSLATOR_FILE, about | details)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m dmit_core.train", description=__doc__)
    parser.add_argument("recipe", help="a bundled recipe's name, such as faces, or a TOML file")
    parser.add_argument("--data", type=Path, required=True, help="the CelebA folder")
    parser.add_argument("-o", "--output", type=Path, help="the run's folder (default runs/RECIPE)")
    parser.add_argument("--only", choices=["reader", "translator"], help="train one stage alone")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    args = parser.parse_args(argv)
    output = args.output or Path("runs", Path(args.recipe).stem)
    print(f"training on {args.device}, into {output}", file=sys.stderr)
    try:
        recipe, device = load_recipe(args.recipe), torch.device(args.device)
        run(recipe, args.data, output, device, only=args.only, compiled=args.compile)
    except (OSError, ValueError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
