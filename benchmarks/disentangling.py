"""Measure what a run's content code still says of the domain, and what its style code carries."""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from dmit_core.data.layouts import open_data
from dmit_core.evaluation.judge import fit_probe, read_probe
from dmit_core.evaluation.trial import Pictures, cut_pictures
from dmit_core.networks import DMIT
from dmit_core.training.crops import to_tensor
from dmit_core.training.recipe import load_recipe
from engine.support.console import Parser, run_command
from export.runs import read_run

FOLDS = 5


def domain_read_from_content(network: DMIT, pictures: Pictures) -> float:
    """The cross-validated accuracy of a linear probe on the code's layout and correlations."""
    content = torch.cat([network.content_encoder(x) for x in to_tensor(pictures.squares).split(32)])
    rows = content.flatten(2)
    statistics = F.adaptive_avg_pool2d(content, 3), rows @ rows.mT / rows.shape[2]
    features = torch.cat([values.flatten(1) for values in statistics], dim=1)
    labels, right = torch.from_numpy(pictures.present), 0
    for fold in range(FOLDS):
        held = torch.arange(len(labels)) % FOLDS == fold
        guesses = read_probe(fit_probe(features[~held], labels[~held]), features[held])
        right += int((guesses.argmax(1) == labels[held].argmax(1)).sum())
    return right / len(labels)


def examples_followed(network: DMIT, pictures: Pictures) -> float:
    """How often a translation's mean colour is nearer to its own example's than to another's."""
    images, labels = to_tensor(pictures.squares), torch.from_numpy(pictures.present)
    styles, nearer = network.style_encoder(images)[0], list[Tensor]()
    for index, label in enumerate(labels):
        examples = (labels != label).any(1).nonzero()[:, 0].roll(index)[:2]
        pair, domains = images[[index, index]], labels[examples]
        results = network.translate(pair, domains, styles[examples], 0 * domains)
        distances = torch.cdist(results.mean((2, 3)), images[examples].mean((2, 3)))
        nearer.append(distances.argmin(1) == torch.arange(2))
    return float(torch.cat(nearer).float().mean())


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.disentangling", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--recipe", default="seasons-paper-cpu", help="the one that they followed")
    args = parser.parse_args(argv)
    recipe = load_recipe(args.recipe)
    data = open_data(args.data, recipe.data, recipe.size)
    view = min(1, recipe.data.zoom[1]), recipe.size, None
    everything, held_out = (cut_pictures(part, *view) for part in (data, data.held_out()))
    for run in args.runs:
        network = read_run(run).network
        read, followed = (
            domain_read_from_content(network, everything),
            examples_followed(network, held_out),
        )
        print(f"{run}: domain read from the content {read:.1%}; examples followed {followed:.1%}")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
