"""Gives, batch by batch, the faces that a call should edit."""

from collections.abc import Sequence

from engine.faces.finder import Finder, Search
from engine.faces.given import Given
from engine.faces.track import Sighting, Track, Tracker

CLEARLY_LARGER = 1.25  # two faces of nearly one size must not take turns


class Locator:
    def __init__(self, temporal: bool) -> None:
        self._tracker = Tracker() if temporal else None
        self._choice: tuple[str | int, Track] | None = None

    def locate(
        self, finder: Finder, given: Sequence[Given] | None, selections: Sequence[str | int]
    ) -> list[list[Sighting]]:
        frames = zip(self._all(finder, given), selections, strict=True)
        return [self._select(sightings, select) for sightings, select in frames]

    def _all(self, finder: Finder, given: Sequence[Given] | None) -> list[list[Sighting]]:
        if given is not None:
            frames = finder.given(given)
        elif self._tracker:
            return self._tracker.find(finder)
        else:
            frames = finder.search([Search(frame) for frame in range(len(finder.rows))])
        if self._tracker:
            return list(map(self._tracker.match, frames))
        return [[Sighting(Track(face), face, 1.0) for face in faces] for faces in frames]

    def _select(self, sightings: list[Sighting], select: str | int) -> list[Sighting]:
        if select == "all" or not sightings:
            return sightings
        # In a clip, the choice stays with one person for as long as they are there.
        chosen = next((s for s in sightings if (select, s.track) == self._choice), None)
        if select == "largest":
            chosen = max(sightings, key=lambda s: _side(s) * (CLEARLY_LARGER if s is chosen else 1))
        elif chosen is None and int(select) <= len(sightings):
            chosen = sorted(sightings, key=lambda s: s.face.placement.centre.real)[int(select) - 1]
        if chosen is None:
            return []
        self._choice = select, chosen.track
        return [chosen]


def _side(sighting: Sighting) -> float:
    return abs(sighting.face.placement.span)
