"""The held-out pictures of an evaluation, and the domains or sentences to move them to."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dmit_core.data.dataset import Dataset, Picture
from dmit_core.text import TextEncoding
from dmit_core.training.crops import Window
from dmit_core.training.sentences import embed, sentence_domains

DEFAULT_SENTENCES = 4


@dataclass(frozen=True)
class Target:
    folder: str  # of its results
    words: str  # what `--domain` or `--text` is given
    domains: NDArray[np.float32]  # the vector to ask for, for each held-out picture
    inside: NDArray[np.bool_]  # which of them are in it already


@dataclass(frozen=True)
class Pictures:
    """Middle squares, with the domain that each is in."""

    data: Dataset
    squares: list[Picture]
    present: NDArray[np.float32]

    @property
    def names(self) -> list[str]:
        """Flat, and different even where two files share a stem."""
        examples = enumerate(self.data.examples)
        return [f"{number:05}-{Path(example.name).stem}" for number, example in examples]

    def write(self, folder: Path) -> None:
        if folder.exists() and any(folder.iterdir()):
            raise ValueError(f"{folder} is not empty: give another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for name, square in zip(self.names, self.squares, strict=True):
            Image.fromarray(square).save(folder / f"{name}.png")


def cut_pictures(data: Dataset, zoom: float, size: int, text: TextEncoding | None) -> Pictures:
    data = (data if data.exact_size else replace(data, side=round(size / zoom))).checked()
    squares = [Window(zoom).cut(data.picture(index), size) for index in range(len(data))]
    if not text:
        return Pictures(data, squares, data.labels)
    vectors = sentence_domains(data, text)
    means = [np.mean([vectors[c] for c in example.captions], axis=0) for example in data.examples]
    return Pictures(data, squares, np.stack(means))


def domain_targets(held_out: Pictures, names: list[str]) -> list[Target]:
    data, targets = held_out.data, []
    for name in names or data.domains:
        if name not in data.domains:
            raise ValueError(f"unknown domain {name!r}: the data has {', '.join(data.domains)}")
        group = next(members for members in data.groups.values() if name in members)
        domains = held_out.present * ~np.isin(data.domains, group)
        domains[:, data.domains.index(name)] = 1
        targets.append(Target(name, name, domains, data.has(name) > 0))
    return targets


def sentence_targets(held_out: Pictures, sentences: list[str], text: TextEncoding) -> list[Target]:
    data, targets = held_out.data, []
    firsts = Counter(example.captions[0] for example in data.examples)
    sentences = sentences or [sentence for sentence, _ in firsts.most_common(DEFAULT_SENTENCES)]
    if unseen := [sentence for sentence in sentences if sentence not in data.embeddings]:
        data.embeddings.update(embed(unseen))
    for number, sentence in enumerate(sentences, 1):
        domains = np.tile(text.domains(data.embeddings[sentence]), (len(data), 1))
        inside = np.array([sentence in example.captions for example in data.examples])
        targets.append(Target(f"sentence-{number}", sentence, domains, inside))
    return targets
