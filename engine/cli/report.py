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
        if total["unchanged"] and args.strength:
            which = "" if args.select in ("all", "largest") else f" number {args.select}"
            whole = list({o.input: None for o in made if o.unchanged == o.frames})
            counts = total["unchanged"], total["frames"], f"; none at all in {_names(whole)}"
            log.warning(
                "no face%s in %d of %d frames%s", which, *counts[:2], counts[2] * bool(whole)
            )
        if total["failed"]:
            log.warning("%d failed", total["failed"])


def totals(outcomes: list[Outcome]) -> dict[str, Any]:
    counts = "frames", "faces", "unchanged"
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
