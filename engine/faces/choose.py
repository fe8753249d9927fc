"""Chooses the faces to edit, and keeps a clip's choice with one person.

A track says only that a face stayed in one place. After a cut, an exit or a crossing, the
recogniser's embeddings say who it is. They live in memory, for as long as the call.
"""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from engine.bundle import Recognition
from engine.errors import InputError
from engine.faces.finder import Face, Finder, Search, Spot
from engine.faces.track import FADE_STEP, Sighting, Track
from engine.support.arrays import Array

log = logging.getLogger(__name__)

CLEARLY_LARGER = 1.5  # than the next face in a photo, which is then a bystander's
LEAD = 0.04  # the best match must be this far ahead of another person who also matches
SLACK = 0.06  # how far a match may fall below the threshold before the choice is given up
PLACE_PATCHES, PLACE_LEVELS = 5, 30.0  # two backdrops are one if so many patches are so near
SAME_PHOTO = 0.75  # two faces in one picture are seldom one person, so that takes more
RECENT_RATE, GLIMPSE = 0.3, 0.05  # a face in profile counts as a glimpse
REMEMBERED = 8  # of the chosen person's appearances in a clip
LOOK_EVERY = 4  # frames, at a face that has not been chosen


@dataclass(frozen=True, eq=False)
class Person:
    embedding: Array = field(repr=False)
    backdrop: Array = field(repr=False)


Selection = str | int | Person  # "all", "largest", a face's number from the left, or a person


def person_in(finder: Finder) -> Person:
    """The subject of the finder's one picture."""
    faces = sorted(finder.search([Search(0)])[0], key=_side, reverse=True)
    if not faces:
        raise InputError("no face was found in the photo")
    if faces[1:] and _side(faces[0]) < CLEARLY_LARGER * _side(faces[1]):
        raise InputError(f"the photo has {len(faces)} faces: crop it to the one person")
    spot = Spot(0, faces[0].placement)
    return Person(finder.embeddings([spot])[0], finder.backdrop(spot))


class _Appearance:
    """One person on one track."""

    def __init__(self, embedding: Array | None, backdrop: Array) -> None:
        self.recent = self.total = np.zeros(1) if embedding is None else GLIMPSE * embedding
        self.backdrop = backdrop  # where it was first seen
        self.unseen = 0  # frames since the last look was planned
        self.share: float | None = None  # of the edit, in the last frame

    def add(self, embedding: Array, weight: float) -> None:
        self.total = self.total + (weight + GLIMPSE) * embedding
        self.recent = self.recent + RECENT_RATE * (embedding - self.recent)


class Chooser:
    def __init__(self, temporal: bool) -> None:
        self._temporal, self._warned = temporal, False
        self._selection: Selection = "all"
        self._appearances: WeakKeyDictionary[Track, _Appearance] = WeakKeyDictionary()
        self._known: deque[_Appearance] = deque(maxlen=REMEMBERED)  # those that were chosen

    def choose(
        self, finder: Finder, frames: list[list[Sighting]], selections: Sequence[Selection]
    ) -> list[list[Sighting]]:
        """The same sightings, with no weight on those that are not chosen."""
        rule, embeddings = finder.model.recognition, self._look(finder, frames, selections)
        results = []
        for number, (sightings, selection) in enumerate(zip(frames, selections, strict=True)):
            if selection != self._selection or not self._temporal:
                self._selection = selection
                self._known.clear()
            if selection != "all" and sightings:
                seen = [
                    self._see(finder, number, s, embeddings.get((number, s.track)))
                    for s in sightings
                ]
                chosen = self._chosen(sightings, seen, rule)
                self._known.extend(one for one in chosen if one not in self._known)
                pairs = zip(sightings, seen, strict=True)
                sightings = [_weighted(sighting, one, one in chosen) for sighting, one in pairs]
            results.append(sightings)
        return results

    def _look(
        self, finder: Finder, frames: list[list[Sighting]], selections: Sequence[Selection]
    ) -> dict[tuple[int, Track], Array]:
        """One call to the recogniser, for the faces that are new, are chosen or are due."""
        spots = {}
        for number, (sightings, selection) in enumerate(zip(frames, selections, strict=True)):
            is_needed = isinstance(selection, Person) or (self._temporal and selection != "all")
            for track, face, _ in sightings if is_needed and finder.model.recognition else ():
                if (seen := self._appearances.get(track)) and not seen.share:
                    seen.unseen = (seen.unseen + 1) % LOOK_EVERY
                    if seen.unseen:
                        continue
                spots[number, track] = Spot(number, face.placement)
        return dict(zip(spots, finder.embeddings(list(spots.values())), strict=True))

    def _see(
        self, finder: Finder, number: int, sighting: Sighting, embedding: Array | None
    ) -> _Appearance:
        seen, rule = self._appearances.get(sighting.track), finder.model.recognition
        if seen and rule and embedding is not None and _cosine(embedding, seen.recent) < rule.sure:
            seen = None  # the track has slid onto someone else, or something hides the face
        if seen is None:
            backdrop = finder.backdrop(Spot(number, sighting.face.placement))
            seen = self._appearances[sighting.track] = _Appearance(embedding, backdrop)
        if embedding is not None:
            seen.add(embedding, sighting.weight)
        return seen

    def _chosen(
        self, sightings: list[Sighting], seen: list[_Appearance], rule: Recognition | None
    ) -> list[_Appearance]:
        if isinstance(self._selection, Person):
            assert rule
            chosen = self._by_photo(self._selection, seen, rule)
        elif staying := [one for one in seen if one in self._known]:
            return staying[:1]
        elif self._known and rule:
            scores = {one: max(_likeness(one, known) for known in self._known) for one in seen}
            chosen = _clear_best({k: score for k, score in scores.items() if score >= rule.sure})
        else:
            if self._known:
                self._warn("the selected face was lost, and this model cannot recognise it again")
            return [seen[index] for index in _by_place(sightings, self._selection)]
        if not chosen:
            self._warn("where no face is surely the selected person's, nobody is edited")
        return chosen

    def _by_photo(
        self, person: Person, seen: list[_Appearance], rule: Recognition
    ) -> list[_Appearance]:
        def score(one: _Appearance) -> float:
            return _cosine(one.total, person.embedding)

        def needed(one: _Appearance) -> float:
            """Strangers look more alike when they are photographed in one place."""
            alike = abs(one.backdrop - person.backdrop).max(axis=1) < PLACE_LEVELS
            return rule.sure if alike.sum() >= PLACE_PATCHES else rule.likely

        # A turned or shaded face may be unlike the photo, and yet like itself a moment ago.
        known = [one for one in self._known if score(one) >= needed(one) - SLACK]
        scores = {
            one: score(one) + 2 * LEAD * bool(one.share)
            for one in seen
            if score(one) >= needed(one) or any(_likeness(one, k) >= rule.sure for k in known)
        }
        if not scores:
            return []
        best = max(scores, key=scores.__getitem__)
        # A mirror or a collage shows one person twice.
        copies = [one for one in scores if one is not best and _likeness(one, best) >= SAME_PHOTO]
        winner = _clear_best({one: value for one, value in scores.items() if one not in copies})
        return winner and winner + copies

    def _warn(self, message: str) -> None:
        if not self._warned:
            log.warning(message)
        self._warned = True


def _clear_best(scores: dict[_Appearance, float]) -> list[_Appearance]:
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    return [] if ranked[1:] and scores[ranked[0]] - scores[ranked[1]] < LEAD else ranked[:1]


def _by_place(sightings: list[Sighting], selection: str | int) -> list[int]:
    places = range(len(sightings))
    if selection == "largest":
        return [max(places, key=lambda index: _side(sightings[index].face))]
    from_left = sorted(places, key=lambda index: sightings[index].face.placement.centre.real)
    return from_left[int(selection) - 1 : int(selection)]


def _weighted(sighting: Sighting, seen: _Appearance, is_chosen: bool) -> Sighting:
    """A face that is recognised only after a while gets its edit gradually."""
    seen.share = is_chosen * min(1, 1 if seen.share is None else seen.share + FADE_STEP)
    return sighting._replace(weight=sighting.weight * seen.share)


def _likeness(one: _Appearance, other: _Appearance) -> float:
    return max(_cosine(one.total, other.total), _cosine(one.recent, other.recent))


def _cosine(a: Array, b: Array) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


def _side(face: Face) -> float:
    return abs(face.placement.span)
