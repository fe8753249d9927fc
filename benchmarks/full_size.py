"""Measure a face model's smiles and hair on CelebAMask-HQ's validation faces, at 512 pixels."""

import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.mouths import MouthFeatures, fine_detail, kernel_distance, sharpness
from dmit_core.data.celebamask import part_map, read_celebamask
from dmit_core.data.dataset import Dataset
from dmit_core.faces import FACE_GROUPS, parts
from engine import Translator
from engine.support.arrays import Array, Rgb
from engine.support.console import Parser, run_command

SIDE = 512
DYED_LEVELS = 12  # a smaller change is no new colour
LONG_HAIR = np.s_[420:]  # below the mouth


def lightness(faces: Dataset, index: int) -> float:
    """Of the skin in the picture, so it takes in the lighting too."""
    skin = np.isin(part_map(faces.examples[index]), parts("skin"))
    return float(cv2.cvtColor(faces.picture(index), cv2.COLOR_RGB2LAB)[..., 0][skin].mean())


def edited(translator: Translator, pictures: list[Rgb], domain: str) -> list[Rgb]:
    return list(translator.stream(pictures, domain=domain, temporal=False))


def print_smiles(translator: Translator, faces: Dataset, count: int) -> None:
    resting, smiling = (np.flatnonzero(faces.has(name))[:count] for name in ("no-smile", "smile"))
    before, real = ([faces.picture(index) for index in chosen] for chosen in (resting, smiling))
    after, describe = edited(translator, before, "smile"), MouthFeatures()
    unedited, ours, theirs = map(describe, (before, after, real))
    unit = kernel_distance(unedited, theirs)
    print(f"smile, {len(before)} faces: mouth distance {kernel_distance(ours, theirs) / unit:.2f},")
    print(f"  sharpness {sharpness(after) / sharpness(real):.2f} of real smiles'")
    light = np.array([lightness(faces, index) for index in range(len(faces))])
    groups = {"darkest tenth": light < np.quantile(light, 0.1), "bearded": faces.has("beard") > 0}
    for name, members in groups.items():
        # Each against its own real smiles, or the distance would be that between the people.
        inside, outside = (
            kernel_distance(ours[chosen[resting]], theirs[chosen[smiling]]) / unit
            for chosen in (members, ~members)
        )
        sizes = members[resting].sum(), members[smiling].sum()
        print(f"  {name} ({sizes[0]} edited, {sizes[1]} real) {inside:.2f}, the rest {outside:.2f}")


def hair_figures(before: Rgb, after: Rgb, true_parts: Array) -> tuple[float, ...]:
    """The strands' correlation, all change and that off the hair, and long hair's dyed share."""
    change = abs(after.astype(np.float32) - before).mean(2)
    dyed, hair = change > DYED_LEVELS, np.isin(true_parts, parts("hair"))
    outside = change[~np.isin(true_parts, parts("hair", "brows"))].sum()
    details = [fine_detail(picture, 2)[dyed] for picture in (before, after)]
    strands = np.corrcoef(details)[0, 1] if dyed.mean() > 0.01 else np.nan
    long = dyed[LONG_HAIR][hair[LONG_HAIR]].mean() if hair[LONG_HAIR].mean() > 0.15 else np.nan
    return strands, float(change.sum()), float(outside), long


def print_hair(translator: Translator, faces: Dataset, count: int) -> None:
    print("domain       faces  own strands  change outside  long hair dyed")
    for domain in FACE_GROUPS["hair"]:
        chosen = np.flatnonzero(faces.has(domain) == 0)[:count]
        before = [faces.picture(index) for index in chosen]
        maps = [part_map(faces.examples[index]) for index in chosen]
        rows = map(hair_figures, before, edited(translator, before, domain), maps)
        strands, change, outside, long = np.nanmean(list(rows), axis=0)
        print(f"{domain:12}{len(chosen):6}{strands:13.2f}{outside / change:16.1%}{long:16.0%}")


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.full_size", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="the CelebAMask-HQ folder")
    add("--model", default="faces")
    add("--face-detector", default="cascade")
    add("--smiles", type=int, default=600, help="at most this many, edited and real")
    add("--heads", type=int, default=100, help="at most this many for each hair colour")
    args = parser.parse_args(argv)
    faces = replace(read_celebamask(args.data), side=SIDE).partition("validation")
    with Translator(args.model, face_detector=args.face_detector) as translator:
        if args.smiles:
            print_smiles(translator, faces, args.smiles)
        if args.heads:
            print_hair(translator, faces, args.heads)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
