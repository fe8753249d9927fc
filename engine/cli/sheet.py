"""`--sheet`: from the command line's files and words to one of `engine.sheets`."""

import argparse
from pathlib import Path
from typing import Any

from engine.cli.arguments import edit_options
from engine.cli.plan import DEFAULT_FOLDER, make_plan, names_a_file
from engine.errors import InputError, UsageError, one_line
from engine.media.images import Still, eight_bits, read_image, write_image
from engine.media.kinds import kind_of_ending
from engine.sheets import MAX_CELLS, blend_sheet, domain_sheet, style_sheet
from engine.support.arrays import Rgb
from engine.translator import Translator

RANDOM_STYLES = 6


def write_sheet(translator: Translator, inputs: list[Path], args: argparse.Namespace) -> Path:
    output = args.output or DEFAULT_FOLDER
    target = output if names_a_file(output) else output / f"sheet-{args.sheet}.png"
    found = make_plan(inputs, target.with_name(f".{target.name}.inputs"), overwrite=True)
    sources = [move.source for move in found.moves]
    if found.failures:
        raise InputError("{}: {}".format(*found.failures[0]))
    kinds = [kind_of_ending(target), *(move.kind for move in found.moves)]
    if any(not kind or kind.is_video for kind in kinds) or len(sources) > MAX_CELLS:
        raise UsageError(f"a sheet is a picture, made of at most {MAX_CELLS} pictures")
    if target.exists():
        if any(
            path.exists() and target.samefile(path)
            for path in [*sources, *map(Path, args.style or ())]
        ):
            raise UsageError(f"{target} is an input, and would be lost: give another output")
        if not args.overwrite:
            raise InputError(f"{target}: it exists; give --overwrite to replace it")
    write_image(target, Still(_draw(translator, [_read(path) for path in sources], args)))
    return target


def _draw(translator: Translator, pictures: list[Rgb], args: argparse.Namespace) -> Rgb:
    options = edit_options(args) | {"samples": None}
    names = args.domain.split(",") if args.domain else []
    if args.sheet == "domains":
        if args.samples or len(args.style or ()) > 1:
            raise UsageError("a sheet of domains has one style")
        return domain_sheet(translator, pictures, names, **options)
    if args.sheet == "styles":
        return style_sheet(
            translator, pictures, _styles(translator, args, RANDOM_STYLES), **options
        )
    if len(pictures) != 1 or len(names) != 2:
        raise UsageError("a blend sheet takes one picture and two domains: --domain summer,winter")
    styles = _styles(translator, args, 2)
    return blend_sheet(translator, pictures[0], (names[0], names[1]), styles, **options)


def _styles(translator: Translator, args: argparse.Namespace, count: int) -> dict[str, Any]:
    if args.style and args.style != ["random"]:
        return {
            f"{number}: {Path(word).name}": word
            if word in ("keep", "random")
            else _read(Path(word))
            for number, word in enumerate(args.style, 1)
        }
    nowhere = [0.0] * translator.manifest.domain_dim
    drawn = translator.prepare(domain=nowhere, seed=args.seed, samples=args.samples or count)
    return {f"style {k + 1}": drawn.style_of(0, k) for k in range(drawn.samples or 0)}


def _read(path: Path) -> Rgb:
    try:
        return eight_bits(read_image(path).pixels)
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {one_line(error)}") from error
