"""Measure a face model on CelebA's validation faces, through the engine's default path."""

import sys
from pathlib import Path

import cv2
import numpy as np

from benchmarks.judge import Judge
from dmit_core.data.celeba import read_celeba
from dmit_core.evaluation.scores import columns_outside_group
from dmit_core.faces import FACE_DOMAINS, FACE_GROUPS
from engine import Translator
from engine.support.arrays import Array
from engine.support.console import Parser, run_command

CHEEKS = np.s_[120:135, 62:116]  # and the nose, in CelebA's alignment


def mean_psnr(before: Array, after: Array) -> float:
    """Over the pictures that changed; the rest would count as infinite."""
    errors = np.mean((before.astype(np.float32) - after) ** 2, axis=(1, 2, 3))
    return float(np.mean(10 * np.log10(255**2 / errors[errors > 0])))


def success_by_group(faces: Array, male: Array, reached: Array) -> str:
    """Skin tone is the cheeks' lightness in the picture, so it takes in the lighting too."""
    lightness = [cv2.cvtColor(face[CHEEKS], cv2.COLOR_RGB2LAB)[..., 0].mean() for face in faces]
    rank = np.argsort(np.argsort(lightness)) / len(faces)
    groups = {"women": male == 0, "men": male == 1, "darkest tenth": rank < 0.1}
    groups |= {"darker half": rank < 0.5, "lighter half": rank >= 0.5}
    shares = (
        f"{name} {reached[g].mean():.0%} of {g.sum()}" for name, g in groups.items() if g.any()
    )
    return ", ".join(shares)


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the CelebA folder")
    parser.add_argument("--model", default="faces")
    parser.add_argument(
        "--domains", nargs="+", default=FACE_DOMAINS, choices=FACE_DOMAINS, metavar="DOMAIN"
    )
    parser.add_argument("--faces", type=int, default=1000, help="at most this many a domain")
    parser.add_argument("--face-detector", default="cascade")
    parser.add_argument("--judge", type=Path, default=Path("runs/judge.safetensors"))
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--by-group", action="store_true", help="success by gender and skin tone")
    args = parser.parse_args(argv)

    judge, faces = Judge(args.data, args.judge), read_celeba(args.data).partition("validation")
    verdicts: dict[int, Array] = {}  # on the originals
    print("domain      faces  found  before   after    real  others held  all others  PSNR")
    with Translator(
        args.model, face_detector=args.face_detector, precision=args.precision
    ) as translator:
        for domain in args.domains:
            column = FACE_DOMAINS.index(domain)
            chosen = np.flatnonzero(faces.labels[:, column] == 0)[: args.faces].tolist()
            real = np.flatnonzero(faces.labels[:, column] == 1)[: args.faces].tolist()
            if fresh := [index for index in chosen + real if index not in verdicts]:
                readings = judge.read([faces.picture(index) for index in fresh])
                verdicts |= dict(zip(fresh, readings > 0.5, strict=True))
            originals = np.stack([faces.picture(index) for index in chosen])
            results = list(translator.translations(originals, domain=domain, temporal=False))
            edited = np.stack([result.picture for result in results])
            before = np.stack([verdicts[index] for index in chosen])
            after = judge.read(list(edited)) > 0.5
            recall = np.mean([verdicts[index][column] for index in real])
            held = (before == after)[:, columns_outside_group(FACE_GROUPS, domain)]
            found = np.mean([result.changed for result in results])
            print(
                f"{domain:11}{len(chosen):6}{found:7.1%}{before[:, column].mean():8.1%}"
                f"{after[:, column].mean():8.1%}{recall:8.1%}"
                f"{held.mean():13.1%}{held.all(axis=1).mean():12.1%}"
                f"{mean_psnr(originals, edited):6.1f}",
                flush=True,
            )
            if args.by_group:
                male = faces.has("male")[chosen]
                print(f"  {success_by_group(originals, male, after[:, column])}")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
