"""One result of a call: the picture, and what was done to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from engine.edit.batching import Frame
from engine.faces.finder import Face


class _Unpacked(NamedTuple):
    picture: Any  # of the kind that was given
    faces: int  # how many were edited
    changed: bool  # False when there was nothing to edit, and the picture is the input's copy


class Translation(_Unpacked):
    """It unpacks as `picture, faces, changed`. The rest is read by name."""

    number: int = 0  # of its frame in the source
    strength: float = 1.0
    found: Sequence[Face] = ()  # from left to right, whether they were edited or not
    matte: Any = None  # if one was asked for

    @classmethod
    def of(cls, picture: Any, changed: bool, found: list[Face], frame: Frame, matte: Any) -> Self:
        result = cls(picture, sum(face.edited for face in found), changed)
        result.number, result.strength, result.matte = frame.number, frame.strength, matte
        result.found = sorted(found, key=lambda face: face.placement.centre.real)
        return result
