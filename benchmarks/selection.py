"""How often `select` edits the right one of three people, given another photo of that person."""

import logging
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from dmit_core.data.celebamask import read_celebamask
from dmit_core.data.dataset import Example
from engine import InputError, Translator
from engine.support.console import Parser, run_command

SIDE = 256


def celeba_people(root: Path, half: int) -> list[list[Example]]:
    people = defaultdict(list)
    for example in read_celebamask(root).partition("validation").examples:
        if example.pair and int(example.pair) % 2 == half:
            people[example.pair].append(example)
    return [pictures for pictures in people.values() if len(pictures) > 1]


def london_people(root: Path) -> list[list[Example]]:
    people = defaultdict(list)
    for path in sorted(root.glob("*_front/*.jpg")):
        people[path.name[:3]].append(Example(path.name, path, "test"))
    return list(people.values())


def trials(translator: Translator, people: list[list[Example]], count: int) -> Counter[str]:
    """Each person is drawn alike, however many pictures they have."""
    rng, outcomes = np.random.default_rng(0), Counter[str]()
    for _ in range(count):
        chosen = [people[index] for index in rng.choice(len(people), 4, replace=False)]
        photo, other = (
            chosen[0][index].read(SIDE) for index in rng.permutation(len(chosen[0]))[:2]
        )
        strangers = [own[rng.integers(len(own))].read(SIDE) for own in chosen[1:]]
        place = int(rng.integers(3))
        try:
            person = translator.prepare(domain="smile", select=photo).select
        except InputError:
            outcomes["present nobody"] += 1
            outcomes["absent nobody"] += 1
            continue
        scenes = {
            "present": [*strangers[:place], other, *strangers[place + 1 :]],
            "absent": strangers,
        }
        for case, pictures in scenes.items():
            (result,) = translator.translations(
                [np.hstack(pictures)], domain="smile", select=person, temporal=False
            )
            edited = {int(face.landmarks[2, 0] // SIDE) for face in result.found if face.edited}
            is_right = case == "present" and edited == {place}
            outcomes[f"{case} {'right' if is_right else 'wrong' if edited else 'nobody'}"] += 1
    return outcomes


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.selection", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="CelebAMask-HQ with identities, or the London Set")
    add("--model", default="faces")
    add("--face-detector", metavar="FILE")
    add("--trials", type=int, default=1000)
    add("--tuning", action="store_true", help="use the people with even numbers, not the odd")
    args = parser.parse_args(argv)

    people = london_people(args.data) or celeba_people(args.data, int(not args.tuning))
    logging.getLogger("engine.faces.choose").disabled = True
    with Translator(args.model, face_detector=args.face_detector) as translator:
        outcomes = trials(translator, people, args.trials)
    print(f"{len(people)} people, {args.trials} trials with the person and as many without")
    for case in ("present right", "present nobody", "present wrong", "absent wrong"):
        print(f"{case:15} {outcomes[case] / args.trials:.1%}")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
