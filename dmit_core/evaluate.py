"""Measure a run, or a folder of results from any backend, on held-out pictures."""

import argparse
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dmit_core.checkpoint import TRANSLATOR_FILE, load_checkpoint, under
from dmit_core.config import NetworkConfig
from dmit_core.console import add_data_arguments, log, recipe_changes, run_command
from dmit_core.data.layouts import DataSettings, open_data
from dmit_core.evaluation.judge import Dino
from dmit_core.evaluation.results import FolderResults, ModelResults, Results
from dmit_core.evaluation.trial import cut_pictures, domain_targets, sentence_targets
from dmit_core.networks import DMIT
from dmit_core.schema import build
from dmit_core.text import TextEncoding
from dmit_core.training.machine import choose_device
from dmit_core.training.recipe import load_recipe
from dmit_core.training.sentences import fit_encoding

if TYPE_CHECKING:
    from dmit_core.evaluation.scores import Row

SHARES = ("before", "after", "moved", "real", "others held")


@dataclass(frozen=True)
class Subject:
    """What is measured: a run, or whatever followed a recipe."""

    data: DataSettings
    size: int
    domain_dim: int
    model: DMIT | None = None
    groups: dict[str, list[str]] | None = None
    text: TextEncoding | None = None
    knows_present: bool = False


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m dmit_core.evaluate", description=__doc__)
    add = parser.add_argument
    add(
        "source",
        metavar="RUN",
        help="a run's folder; with --results or --write-inputs, or a recipe",
    )
    add_data_arguments(parser)
    add(
        "--write-inputs",
        type=Path,
        metavar="FOLDER",
        help="save the pictures to translate, and stop",
    )
    add("--results", type=Path, metavar="FOLDER", help="measure these translations of them")
    add("--target", action="append", default=[], help="a domain or a sentence; may be repeated")
    add(
        "--features",
        choices=["standard", "dinov2"],
        default="standard",
        help="FID and LPIPS, or not",
    )
    add("--pictures", type=int, default=1000, help="held-out pictures, at most (default 1000)")
    add("--references", type=int, default=3000, help="training pictures, at most (default 3000)")
    add("--device", default="auto")
    add("--json", action="store_true", help="print one object in place of the table")
    args = parser.parse_args(argv)
    if min(args.pictures, args.references) < 2:
        parser.error("--pictures and --references must be 2 or more")
    return args


def read_subject(args: argparse.Namespace) -> Subject:
    path = Path(args.source)
    path = path if path.name == TRANSLATOR_FILE else path / TRANSLATOR_FILE
    if not path.is_file():
        if not (args.results or args.write_inputs):
            raise ValueError(f"{args.source} is not a run: it has no {TRANSLATOR_FILE}")
        recipe = load_recipe(args.source, recipe_changes(args))
        domain_dim = recipe.translator.network.domain_dim if recipe.translator else 0
        return Subject(recipe.data, recipe.frame.size if recipe.frame else recipe.size, domain_dim)
    if args.set or args.domains:
        raise ValueError("a run has its own settings: --set and --domains are for a recipe")
    tensors, about = load_checkpoint(path)
    model = DMIT(build(NetworkConfig, about["recipe"]["network"])).eval()
    model.load_state_dict(under("result.", tensors))
    data, frame = build(DataSettings, about.get("data", {})), about.get("frame")
    return Subject(
        replace(data, captions=args.captions or data.captions),
        frame["size"] if frame else about["size"],
        model.config.domain_dim,
        model,
        about["groups"],
        build(TextEncoding, about["text"]) if about.get("text") else None,
        knows_present=not frame,
    )


def evaluate(args: argparse.Namespace) -> None:
    subject, device = read_subject(args), choose_device(args.device)
    data, text = open_data(args.data, subject.data, subject.size), subject.text
    if subject.groups not in (None, data.groups):
        raise ValueError(f"{args.source} was trained on other domains than {args.data} has")
    if not data.groups and not text:
        text = fit_encoding(data.partition("train"), subject.domain_dim)
    view = min(1, subject.data.zoom[1]), subject.size, text
    held_out = cut_pictures(data.held_out().sample(args.pictures), *view)
    targets = (
        sentence_targets(held_out, args.target, text)
        if text
        else domain_targets(held_out, args.target)
    )
    if args.write_inputs:
        held_out.write(args.write_inputs)
        log.info("wrote %d pictures; translate them all into each of these:", len(held_out.data))
        print("\n".join(f"{target.folder}\t{target.words}" for target in targets))
        return
    from dmit_core.evaluation import metrics, scores  # writing the inputs needs no torchmetrics

    results: Results = FolderResults(args.results, held_out)
    if not args.results:
        assert subject.model
        results = ModelResults(subject.model, held_out, device, knows_present=subject.knows_present)
    standard = args.features == "standard"
    measures = metrics.standard_measures(device) if standard else metrics.dino_measures()
    reference = cut_pictures(data.partition("train").sample(args.references), *view)
    scorer = scores.Scorer(reference, held_out, Dino(device, faces=bool(data.exact_size)), measures)
    rows = {target.words: scorer.score(target, results) for target in targets}
    print(json.dumps(rows) if args.json else format_table(rows))


def format_table(rows: dict[str, "Row"]) -> str:
    def cell(name: str, value: float | None) -> str:
        if value is None:
            return "-"
        return f"{value:.1%}" if name in SHARES else f"{value:.4g}"

    names = [
        name
        for name in next(iter(rows.values()))
        if any(r[name] is not None for r in rows.values())
    ]
    lines = [[*names, "target"], *([*(cell(n, r[n]) for n in names), t] for t, r in rows.items())]
    widths = [max(len(line[column]) for line in lines) for column in range(len(names))] + [0]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    return run_command(lambda: evaluate(args))


if __name__ == "__main__":
    sys.exit(main())
