"""The options of one call to `translate` or `stream`, checked before any picture is read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from PIL import Image

from engine.bundle import Manifest
from engine.edit.domains import Domain, DomainLike, as_vectors, parse_domain
from engine.edit.intake import is_video_frame
from engine.errors import InputError, UsageError, one_line
from engine.faces.choose import Person, Selection
from engine.media.images import read_image
from engine.pixels.picture import Surface
from engine.support.arrays import Array

MAX_STRENGTH, MAX_SAMPLES = 2, 100
DEFAULT_MAX_SIZE = 1024
MAX_SIZES = 16, 4096  # the paper's network holds four gigabytes a layer at the largest

LEAST_STRENGTH = 1e-3  # a frame's smaller one changes nothing that can be seen, and counts as 0

Strength = float | Callable[[int], float]  # of every frame, or by the frame's number


class Encoders(NamedTuple):
    """The networks that turn a user's examples and words into what a request holds."""

    style: Callable[[object, str, int], Array]  # from a picture, the region and max_size
    person: Callable[[object], Person]
    interpret: Callable[[str], str]


class Options(TypedDict, total=False):
    """docs/usage.md describes each."""

    domain: DomainLike | Domain | None
    text: str | None
    style: str | Path | Image.Image | Array | Sequence[float] | None
    seed: int | None
    samples: int | None
    strength: Strength | Sequence[float] | Array
    region: Literal["faces", "frame"] | None
    select: Selection | Path | Image.Image | Array
    faces: Iterable[Any] | None
    max_size: int | None


@dataclass(frozen=True, eq=False)
class Request:
    domain: Domain
    style: Array | None  # one vector, one a picture or a sample, or None to keep each picture's own
    strength: Strength
    region: str
    faces: Iterable[Any] | None  # one entry a picture
    select: Selection = "all"
    samples: int | None = None
    max_size: int = DEFAULT_MAX_SIZE

    def domain_of(self, index: int) -> Array:
        return _row("domain", self.domain.asked, index)

    def style_of(self, index: int, sample: int = 0) -> Array | None:
        row = sample if self.samples else index
        return None if self.style is None else _row("style", self.style, row)

    def strength_of(self, index: int) -> float:
        if not callable(self.strength):
            return self.strength
        strength = _checked_strength(self.strength(index), f" for frame {index}")
        return strength if strength >= LEAST_STRENGTH else 0.0

    def check_count(self, pictures: int) -> None:
        if isinstance(self.strength, _Strengths) and len(self.strength) != pictures:
            raise UsageError(f"{len(self.strength)} strengths for {pictures} pictures")
        styles = None if self.samples else self.style
        for name, vectors in (("domain", self.domain.asked), ("style", styles)):
            if vectors is not None and vectors.ndim == 2 and len(vectors) not in (1, pictures):
                raise UsageError(f"{len(vectors)} {name} vectors for {pictures} pictures")


class _Strengths(list[float]):
    def __call__(self, index: int) -> float:
        if index >= len(self):
            raise UsageError(f"there are more pictures than the {len(self)} strengths")
        return self[index]


def _row(name: str, vectors: Array, index: int) -> Array:
    if vectors.ndim == 1 or len(vectors) == 1:
        return vectors.reshape(-1)
    if index >= len(vectors):
        raise UsageError(f"there are more pictures than the {len(vectors)} {name} vectors")
    row: Array = vectors[index]
    return row


def parse_request(options: Options, manifest: Manifest, encoders: Encoders) -> Request:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise UsageError(f"unknown option {min(unknown)}: use {', '.join(Options.__annotations__)}")
    strength = _parse_strength(options.get("strength", 1.0))
    region = _parse_region(options, manifest)
    samples = whole_number("samples", options.get("samples"), 1, MAX_SAMPLES)
    own_size = manifest.frame.size if manifest.frame else DEFAULT_MAX_SIZE
    max_size = whole_number("max_size", options.get("max_size"), *MAX_SIZES) or own_size
    return Request(
        _parse_target(options, manifest, encoders),
        _parse_style(options, manifest.style_dim, lambda x: encoders.style(x, region, max_size)),
        strength,
        region,
        options.get("faces"),
        _parse_select(options.get("select", "all"), encoders.person),
        samples,
        max_size,
    )


def whole_number(name: str, value: int | None, least: int, most: int) -> int | None:
    if value is not None and not (isinstance(value, Integral) and least <= value <= most):
        raise UsageError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return value


def _parse_strength(strength: Any) -> Strength:
    if callable(strength):
        return strength
    strength = strength.tolist() if hasattr(strength, "tolist") else strength
    if isinstance(strength, list | tuple):
        return _Strengths(map(_checked_strength, strength))
    return _checked_strength(strength)


def _checked_strength(strength: Any, where: str = "") -> float:
    if not isinstance(strength, Real | np.bool_) or not 0 <= float(strength) <= MAX_STRENGTH:
        raise UsageError(f"strength must be from 0 to {MAX_STRENGTH}, not {strength!r}{where}")
    return float(strength)


def _parse_select(select: Any, encode: Callable[[object], Person]) -> Selection:
    if _is_picture(select):
        return encode(select)
    if isinstance(select, Person) or (isinstance(select, str) and select in ("all", "largest")):
        return select
    if isinstance(select, Integral) and int(select) >= 1:
        return int(select)
    if not (isinstance(select, str | Path) and Path(select).exists()):
        raise UsageError(
            "select must be all, largest, a face's number from 1 or a photo of a person,"
            f" not {str(select)!r}"
        )
    try:
        return encode(read_image(Path(select)).for_editing())
    except (InputError, OSError) as error:
        raise InputError(f"cannot select by {select}: {one_line(error)}") from error


def _is_picture(value: object) -> bool:
    is_array = getattr(value, "ndim", 0) == 3
    return is_array or isinstance(value, Image.Image | Surface) or is_video_frame(value)


def _parse_target(options: Options, manifest: Manifest, encoders: Encoders) -> Domain:
    domain, text = options.get("domain"), options.get("text")
    if domain is not None and text is not None:
        raise UsageError("give a domain or a text, not both")
    if text is not None and manifest.interprets:
        return parse_domain(encoders.interpret(text), manifest)
    if text is not None:
        from engine.edit.text import parse_text

        return parse_text(text, manifest)
    if domain is None:
        wanted = "a text" if manifest.text else ", ".join(manifest.domains) or "raw vectors"
        raise UsageError(f"give a domain: this model takes {wanted}")
    return domain if isinstance(domain, Domain) else parse_domain(domain, manifest)


def _parse_region(options: Options, manifest: Manifest) -> str:
    region = options.get("region") or ("faces" if manifest.face else "frame")
    if region not in ("faces", "frame"):
        raise UsageError(f"unknown region {region!r}: use faces or frame")
    if region == "faces" and not manifest.face:
        raise UsageError("this is not a face model: use the region frame")
    takes_all = isinstance(select := options.get("select", "all"), str) and select == "all"
    if region == "frame" and (options.get("faces") is not None or not takes_all):
        raise UsageError("faces were given or selected, but the region is frame")
    return region


def _parse_style(options: Options, size: int, encode: Callable[[object], Array]) -> Array | None:
    style, seed, samples = options.get("style"), options.get("seed"), options.get("samples")
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise UsageError(f"seed must be a whole number, 0 or more, not {seed!r}")
    if style is None:
        style = "random" if samples else "keep"
    if isinstance(style, str) and style == "random":
        shape = (samples, size) if samples else (size,)
        return np.random.default_rng(seed).standard_normal(shape, np.float32)
    if samples:
        raise UsageError("samples are random styles: leave the style out")
    if isinstance(style, str) and style == "keep":
        return None
    if isinstance(style, str | Path):
        try:
            return encode(read_image(Path(style)).pixels)
        except (InputError, OSError) as error:
            raise InputError(
                f"style {style} is not keep, random or a usable picture: {one_line(error)}"
            ) from error
    return encode(style) if _is_picture(style) else as_vectors("style", style, size)
