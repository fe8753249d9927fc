"""Makes up requests for a face edit, each with the domains that it asks for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmit_core.faces import FACE_GROUPS

GRAMMAR = Path(__file__).parents[1] / "recipes" / "face-wordings.txt"
NOTHING = "nothing"
# Each matches only where it holds no other of its kind, so the innermost is drawn first.
NAME = re.compile(r"\{([\w.-]+)(?: (\w+)=(\w+))?\}")
EITHER, MAYBE = re.compile(r"\(([^()]*)\)"), re.compile(r"\[([^][]*)\]")
PERSONS = {"male": "{man}", "female": "{woman}"}
TRAITS = {
    "smile": "(smiling/grinning/{glad})",
    "no-smile": "(unsmiling/{grave})",
    "young": "(young/youthful)",
    "old": "(old/elderly/aged)",
}


class Request(NamedTuple):
    sentence: str
    domains: list[str]


class Wordings:
    def __init__(self) -> None:
        self.choices = defaultdict[str, list[str]](list)
        for line in GRAMMAR.read_text("utf-8").splitlines():
            if line and not line.startswith("#"):
                name, _, choices = line.partition(":")
                self.choices[name] += [choice.strip() for choice in choices.split("|")]

    def draw(self, rng: np.random.Generator) -> Request:
        count = rng.choice(5, p=[0.13, 0.6, 0.2, 0.05, 0.02])
        groups = rng.permutation(list(FACE_GROUPS))
        if rng.random() < 0.3:  # it has twice as many domains as the others
            groups = np.array(sorted(groups, key=lambda group: group != "hair"))
        domains = [_pick(FACE_GROUPS[group], rng) for group in groups[:count]]
        if domains and rng.random() < 0.08 * count:
            clauses = [self._portrait(domains, rng)]
        else:
            clauses = [self._clause(domain, rng) for domain in domains]
        if rng.random() < (0.12 if domains else 0.25):
            clauses.append(f"{{{groups[-1]}.keep}}")
        if not clauses or rng.random() < 0.08:
            clauses.append(self._clause(NOTHING, rng) if rng.random() < 0.7 else "{aside}")
        joined = " {and} ".join(rng.permutation(clauses))
        framed = f"{{before}} {joined} {{after}}" if rng.random() < 0.4 else joined
        words = self._expand(framed, rng, {}).split()
        for _ in range(rng.poisson(0.4)):
            words.insert(rng.integers(len(words) + 1), _pick(self.choices["filler"], rng))
        return Request(" ".join(words), domains)

    def _clause(self, domain: str, rng: np.random.Generator) -> str:
        if rng.random() < 0.55:
            return f"{{{domain}.order}}"
        return self._expand("{order}", rng, {"is": f"{domain}.is", "has": f"{domain}.has"})

    def _portrait(self, domains: list[str], rng: np.random.Generator) -> str:
        """A caption of the result: "a smiling old man with gray hair"."""
        person = next((PERSONS[name] for name in domains if name in PERSONS), "{anyone}")
        traits = " ".join(TRAITS.get(name, "") for name in domains)
        having = [f"{{{name}.has}}" for name in domains if name not in TRAITS | PERSONS]
        caption = _pick(self.choices["portrait"], rng)
        caption += f" with {' and '.join(having)}" if having else ""
        return caption.replace("{traits}", traits).replace("{person}", person)

    def _expand(self, text: str, rng: np.random.Generator, meanings: dict[str, str]) -> str:
        def named(match: re.Match[str]) -> str:
            name, slot, meaning = match.groups()
            choice = _pick(self.choices[meanings.get(name, name)], rng)
            return self._expand(choice, rng, meanings | ({slot: meaning} if slot else {}))

        while EITHER.search(text):
            text = EITHER.sub(lambda match: _pick(match[1].split("/"), rng), text)
        return NAME.sub(named, MAYBE.sub(lambda match: _pick([match[1], ""], rng), text))


def _pick(choices: Sequence[str], rng: np.random.Generator) -> str:
    return choices[int(rng.integers(len(choices)))]
