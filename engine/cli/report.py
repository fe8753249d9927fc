"""What a job says on stderr as it goes and when it ends, and in `--json`."""

import argparse
from collections import defaultdict
from dataclasses import asdict
from os.path import commonpath
from threading import Lock
from typing import Any

from engine.cli.outcome import Outcome
from engine.cli.plan import Plan
from engine.support.console import log

NAMES_SHOWN = 10


class Reporter:
    """A note that many files share is printed for the first, and counted for the others."""

    def __init__(self) -> None:
        self._noted: defaultdict[str, dict[str, None]] = defaultdict(dict)  # the inputs, by note
        self._lock = Lock()

    def told(self, outcome: Outcome) -> None:
        with self._lock:
            for note in outcome.notes:
                if not self._noted[note]:
                    log.warning("%s: %s", outcome.input, note)
                self._noted[note][outcome.input] = None
            if outcome.error:
                log.error("%s: %s", outcome.input, outcome.error)

    def summarise(
        self, plan: Plan, outcomes: list[Outcome], how: str, args: argparse.Namespace
    ) -> None:
        for note, (_, *others) in self._noted.items():
            if others:
                log.warning("%s: %s", _names(others), note)
        if plan.others:
            log.warning("left out, as not media: %s", _names(list(map(str, plan.others))))
        if plan.done:
            log.warning("%d outputs were there already; --overwrite redoes them", len(plan.done))
        if not (made := [outcome for outcome in outcomes if outcome.is_made]):
            return
        total, targets = totals(outcomes), [str(outcome.output) for outcome in made]
        where = f"{len(made)} files to {commonpath(targets) or '.'}" if made[1:] else targets[0]
        log.info("wrote %s (frames: %d, faces: %d) %s", where, total["frames"], total["faces"], how)
        if dropped := total["dropped"]:
            log.warning("dropped %d of %d frames, to keep up", dropped, dropped + total["frames"])
        if args.strength:
            _explain_unchanged(made, total, args.select)
        if total["failed"]:
            log.warning("%d failed", total["failed"])


def _explain_unchanged(made: list[Outcome], total: dict[str, Any], select: str | int) -> None:
    if missed := [o.input for o in made if o.outside == o.frames]:
        log.warning("no frame lies between --start and --end in %s", _names(missed))
    if count := total["unchanged"] - total["outside"]:
        which = f" number {select}" if isinstance(select, int) else ""
        which = which if which or select in ("all", "largest") else f" surely that of {select}"
        whole = list({o.input: None for o in made if o.outside < o.unchanged == o.frames})
        where = f"; none at all in {_names(whole)}" * bool(whole)
        log.warning("no face%s in %d of %d frames%s", which, count, total["frames"], where)


def totals(outcomes: list[Outcome]) -> dict[str, Any]:
    counts = "frames", "faces", "unchanged", "outside", "dropped"
    return {name: sum(getattr(outcome, name) for outcome in outcomes) for name in counts} | {
        "files": sum(outcome.is_made for outcome in outcomes),
        "failed": sum(outcome.error is not None for outcome in outcomes),
        "skipped": sum(outcome.status == "skipped" for outcome in outcomes),
    }


def results(outcomes: list[Outcome]) -> list[dict[str, Any]]:
    return [asdict(o) for o in sorted(outcomes, key=lambda o: (o.input, o.output or ""))]


def _names(paths: list[str]) -> str:
    more = len(paths) - NAMES_SHOWN
    return ", ".join(paths[:NAMES_SHOWN]) + f" and {more} more" * (more > 0)
