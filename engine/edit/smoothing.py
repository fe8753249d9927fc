"""Temporal smoothing: keeps the edit of one face, or of a whole scene, from flickering.

The network answers noise in one place with a change everywhere, through its norms. So the edit
follows the network at once where the picture moved, and only slowly where it did not.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np

from engine.pixels.protocol import Pixels, Tensor

NOISE_LEVELS, MOTION_LEVELS = 4.0, 24.0  # of local difference: not followed, and followed at once
SLOWEST_RATE = 0.08
VECTOR_RATE = 0.1
FADE_RATE = 4.0  # for a relative change of strength, which also changes a smile's shape
CUT_SHARE = 0.6  # when this much of the picture moves at once, it is another picture
COARSE = 4  # motion is judged on blocks of this side


class History:
    """What the smoothing of one face or scene carries from batch to batch."""

    def __init__(self) -> None:
        self.purpose: object = None
        self.strength = 1.0
        self.last: dict[str, Tensor] = {}


Histories = defaultdict[str, History]  # one for each stage of an edit


class Smoother:
    """For one batch, in which each history's rows lie together and in order.

    Successive batches must reach the constructor in order, and likewise each smoothed name.
    """

    def __init__(
        self,
        pixels: Pixels,
        histories: Sequence[History],
        purposes: Sequence[object],
        strengths: Sequence[float],
        maps: Tensor,
    ) -> None:
        """A row whose purpose is not that of the row before it starts afresh."""
        self._pixels, fresh, fading = pixels, [], []
        for history, purpose, strength in zip(histories, purposes, strengths, strict=True):
            fresh.append(purpose != history.purpose)
            fading.append(FADE_RATE * abs(1 - history.strength / strength))
            history.purpose, history.strength = purpose, strength
        self._strengths = None if set(strengths) == {1} else self._column(strengths)
        runs = [(history, len(list(rows))) for history, rows in groupby(histories)]
        ends = pairwise(accumulate((count for _, count in runs), initial=0))
        self._runs = [(history, slice(*end)) for (history, _), end in zip(runs, ends, strict=True)]
        # Where each row lies once the last value of its history has been put before each run.
        leading = np.repeat(np.arange(len(runs)) + 1, [count for _, count in runs])
        self._places = pixels.upload(np.arange(len(histories)) + leading)
        self._fresh = pixels.upload(np.array(fresh)[:, None, None, None])

        height, width = maps.shape[2:]
        blocks = pixels.resize(maps, (-(-width // COARSE), -(-height // COARSE)))
        # Against the last frame alone, a slow drift would never count as motion.
        rates, _ = self._rates(blocks, self._previous("blocks", blocks))
        followed = self._scan("followed", blocks, self._led(rates))
        rates, restarts = self._rates(blocks, self._previous("reference", followed))
        map_rates = (rates + self._column(fading)).clip(0, 1) if any(fading) else rates
        self._map_rates = pixels.resize(self._led(map_rates), (width, height))
        self._vector_rates = self._led(
            (0 * rates[:, 0, 0, :1] + VECTOR_RATE + restarts[:, 0, 0]).clip(0, 1)
        )

    def vectors(self, name: str, values: Tensor) -> Tensor:
        return self._scan(name, values, self._vector_rates)

    def maps(self, name: str, values: Tensor) -> Tensor:
        """Each is smoothed as at a strength of 1, so that a change of strength is not delayed."""
        if self._strengths is None:
            return self._scan(name, values, self._map_rates)
        return self._strengths * self._scan(name, values / self._strengths, self._map_rates)

    def _column(self, numbers: Sequence[float]) -> Tensor:
        return self._pixels.upload(np.array(numbers, np.float32).reshape(-1, 1, 1, 1))

    def _rates(self, blocks: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """How fast each block's edit should follow, and which rows start afresh."""
        motion = abs(blocks - earlier).mean(axis=1, keepdims=True)
        moved = (motion > MOTION_LEVELS / 2).sum(axis=(2, 3), keepdims=True)
        restarts = self._fresh | (moved > CUT_SHARE * motion.shape[2] * motion.shape[3])
        motion = self._pixels.blur(self._pixels.dilate(motion), [1 / 3] * 3)
        rates = ((motion - NOISE_LEVELS) / (MOTION_LEVELS - NOISE_LEVELS)).clip(SLOWEST_RATE, 1)
        return (rates + restarts).clip(0, 1), restarts

    def _previous(self, name: str, values: Tensor) -> Tensor:
        previous = self._after_last(name, values)[self._places - 1]
        self._remember(name, values)
        return previous

    def _scan(self, name: str, values: Tensor, rates: Tensor) -> Tensor:
        results = self._pixels.scan(self._after_last(name, values), rates)[self._places]
        self._remember(name, results)
        return results

    def _after_last(self, name: str, values: Tensor) -> Tensor:
        parts = []
        for history, rows in self._runs:
            last, own = history.last.get(name), values[rows]
            parts += [own[:1] if last is None or last.shape[1:] != own.shape[1:] else last, own]
        return self._pixels.concatenate(parts)

    def _led(self, rates: Tensor) -> Tensor:
        """With a rate of 1 for each history's last value, which cuts it off from the run before."""
        one = 0 * rates[:1] + 1
        return self._pixels.concatenate([x for _, rows in self._runs for x in (one, rates[rows])])

    def _remember(self, name: str, values: Tensor) -> None:
        for history, rows in self._runs:
            history.last[name] = values[rows.stop - 1 : rows.stop]
