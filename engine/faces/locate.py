"""Gives, picture by picture, the faces that a call should edit."""

from collections.abc import Callable

from engine.canvas import Canvas
from engine.edit.request import Request
from engine.errors import UsageError
from engine.faces.align import Aligner
from engine.faces.detect import Detector
from engine.faces.track import Track, Tracker, start_track

CLEARLY_LARGER = 1.25  # two faces of nearly one size must not take turns


class Locator:
    def __init__(
        self, aligner: Aligner, detector: Callable[[], Detector], request: Request, temporal: bool
    ) -> None:
        self._aligner, self._detector = aligner, detector
        self._given = None if request.faces is None else iter(request.faces)
        self._tracker = Tracker(aligner) if temporal else None
        self._choice: tuple[str | int, Track] | None = None

    def locate(self, canvas: Canvas, select: str | int) -> list[Track]:
        tracks = self._all(canvas)
        if select == "all" or not tracks:
            return tracks
        # In a clip, the choice stays with one person for as long as they are there.
        chosen = next((track for track in tracks if (select, track) == self._choice), None)
        if select == "largest":
            chosen = max(tracks, key=lambda t: _side(t) * (CLEARLY_LARGER if t is chosen else 1))
        elif chosen is None and int(select) <= len(tracks):
            chosen = sorted(tracks, key=lambda t: t.face.placement.centre.real)[int(select) - 1]
        if chosen is None:
            return []
        self._choice = select, chosen
        return [chosen]

    def _all(self, canvas: Canvas) -> list[Track]:
        if self._given is None and self._tracker:
            return self._tracker.find(canvas, self._detector())
        if self._given is None:
            faces = self._aligner.find(canvas, self._detector())
        elif (entry := next(self._given, None)) is None:
            raise UsageError("faces needs an entry for every picture; [] stands for none")
        else:
            faces = self._aligner.given(canvas, entry)
        if self._tracker:
            return self._tracker.match(canvas, faces)
        return [start_track(canvas, face, self._aligner.size) for face in faces]


def _side(track: Track) -> float:
    return abs(track.face.placement.span)
