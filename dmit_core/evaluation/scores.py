"""One row of figures for each target. A figure that has no pictures to rest on is None."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from dmit_core.data.dataset import Picture
from dmit_core.evaluation.judge import fit_probe, read_probe
from dmit_core.evaluation.metrics import Measures, frechet_distance, psnr, ssim
from dmit_core.evaluation.results import Results
from dmit_core.evaluation.trial import Pictures, Target

Row = dict[str, float | None]


class Scorer:
    def __init__(
        self,
        reference: Pictures,
        held_out: Pictures,
        describe: Callable[[Sequence[Picture]], Tensor],
        measures: Measures,
    ) -> None:
        self.reference, self.held_out = reference, held_out
        self.describe, self.measures, self.groups = describe, measures, held_out.data.groups
        described, self.reference_features = self._look(reference.squares)
        answers = torch.from_numpy(reference.present)
        self.probe = fit_probe(described, answers, sentences=not self.groups)
        described, self.input_features = self._look(held_out.squares)
        self.input_readings = read_probe(self.probe, described)

    def score(self, target: Target, results: Results) -> Row:
        outside, inside = (
            np.flatnonzero(rows).tolist() for rows in (~target.inside, target.inside)
        )
        if not outside:
            raise ValueError(f"every held-out picture is in {target.words} already")
        described, features = self._look(results.kept(target, outside))
        before, after = self.input_readings[outside], read_probe(self.probe, described)
        real, name = self.reference_features, self.measures.frechet_name
        if self.groups:
            real = real[torch.from_numpy(self.reference.data.has(target.words) > 0)]
        variants = results.styled(target, outside)
        originals = [self.held_out.squares[index] for index in inside]
        redrawn, labelled = results.kept(target, inside), bool(inside and self.groups)
        readings = self.input_readings[inside]
        return {
            "pictures": len(outside),
            "before": self._reached(before, target, outside),
            "after": self._reached(after, target, outside),
            "moved": None if self.groups else self._moved(after - before, target, outside),
            "real": self._reached(readings, target, inside) if labelled else None,
            "others held": self._others_held(before, after, target),
            f"{name} before": frechet_distance(real, self.input_features[outside]),
            f"{name} after": frechet_distance(real, features),
            f"{name} real": frechet_distance(real, self.input_features[inside])
            if labelled
            else None,
            self.measures.diversity_name: self.measures.diversity(variants)
            if variants[1:]
            else None,
            "PSNR": psnr(redrawn, originals) if inside else None,
            "SSIM": ssim(redrawn, originals) if inside else None,
        }

    def _look(self, pictures: Sequence[Picture]) -> tuple[Tensor, Tensor]:
        """What the judge reads, and what the Fréchet distance compares."""
        described, features = self.describe(pictures), self.measures.features
        return described, features(pictures) if features else described[:, 0]

    def _reached(self, readings: Tensor, target: Target, rows: list[int]) -> float:
        if self.groups:
            reached = self._verdicts(readings)[:, self.held_out.data.domains.index(target.words)]
        else:  # nearer to the sentence than to the picture's own captions
            asked, own = (
                torch.from_numpy(v[rows]) for v in (target.domains, self.held_out.present)
            )
            reached = (readings - asked).norm(dim=1) < (readings - own).norm(dim=1)
        return float(reached.float().mean())

    def _moved(self, change: Tensor, target: Target, rows: list[int]) -> float:
        """The share of the way from a picture's own captions to the sentence."""
        way = torch.from_numpy(target.domains[rows] - self.held_out.present[rows])
        return float((change * way).sum() / way.square().sum())

    def _verdicts(self, readings: Tensor) -> Tensor:
        # With one group, a picture is in exactly one domain. A face may have no hair colour.
        return readings > 0 if len(self.groups) > 1 else readings == readings.amax(1, keepdim=True)

    def _others_held(self, before: Tensor, after: Tensor, target: Target) -> float | None:
        others = columns_outside_group(self.groups, target.words)
        held = self._verdicts(before) == self._verdicts(after)
        return float(held[:, others].float().mean()) if others else None


def columns_outside_group(groups: dict[str, list[str]], domain: str) -> list[int]:
    """One column for each attribute that `domain` should leave alone."""
    domains = [name for group in groups.values() for name in group]
    others = [group for group in groups.values() if domain not in group]
    return [domains.index(name) for g in others for name in (g[:1] if len(g) == 2 else g)]
