"""Gives, batch by batch, the faces in a call's pictures, and how much of the edit each gets."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from engine.faces.choose import Chooser, Selection
from engine.faces.finder import Finder, Search, from_the_left
from engine.faces.given import Given
from engine.faces.track import Sighting, Track, Tracker


class Locator:
    def __init__(self, temporal: bool) -> None:
        self._tracker = Tracker() if temporal else None
        self._chooser, self._ids = Chooser(temporal), count(1)

    def locate(
        self, finder: Finder, given: Sequence[Given] | None, selections: Sequence[Selection]
    ) -> list[list[Sighting]]:
        """A face that is not selected has a weight of 0."""
        frames = self._chooser.choose(finder, self._all(finder, given), selections)
        return list(map(self._numbered, frames) if self._tracker else frames)

    def interrupt(self) -> None:
        """Frames have gone by unseen. The tracks end, and the choice of a person stays."""
        self._tracker = self._tracker and Tracker()

    def _all(self, finder: Finder, given: Sequence[Given] | None) -> list[list[Sighting]]:
        if given is not None:
            frames = finder.given(given)
        elif self._tracker:
            return self._tracker.find(finder)
        else:
            frames = finder.search([Search(frame) for frame in range(len(finder.rows))])
        if self._tracker:
            return list(map(self._tracker.match, frames))
        return [[Sighting(Track(f), f, 1.0) for f in from_the_left(faces)] for faces in frames]

    def _numbered(self, sightings: list[Sighting]) -> list[Sighting]:
        for track, _, _ in sorted(sightings, key=lambda s: s.face.placement.centre.real):
            track.id = track.id or next(self._ids)
        return [s._replace(face=replace(s.face, id=s.track.id)) for s in sightings]
