"""The options of one call to `translate` or `stream`, checked before any picture is read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np
from PIL import Image

from engine.bundle import Manifest
from engine.edit.domains import Domain, DomainLike, as_vectors, parse_domain
from engine.errors import InputError, UsageError, one_line
from engine.media.images import read_image
from engine.pixels.picture import Surface
from engine.support.arrays import Array

MAX_STRENGTH, MAX_SAMPLES = 2, 100
DEFAULT_MAX_SIZE = 1024
MAX_SIZES = 16, 4096  # the paper's network holds four gigabytes a layer at the largest

EncodeStyle = Callable[[object, str, int], Array]  # from a picture, the region and max_size


class Options(TypedDict, total=False):
    """docs/usage.md describes each."""

    domain: DomainLike | None
    text: str | None
    style: str | Path | Image.Image | Array | Sequence[float] | None
    seed: int | None
    samples: int | None
    strength: float
    region: Literal["faces", "frame"] | None
    select: str | int
    faces: Iterable[Any] | None
    max_size: int | None


@dataclass(frozen=True, eq=False)
class Request:
    domain: Domain
    style: Array | None  # one vector, one a picture or a sample, or None to keep each picture's own
    strength: float
    region: str
    faces: Iterable[Any] | None  # one entry a picture
    select: str | int = "all"
    samples: int | None = None
    max_size: int = DEFAULT_MAX_SIZE

    def domain_of(self, index: int) -> Array:
        return _row("domain", self.domain.asked, index)

    def style_of(self, index: int, sample: int = 0) -> Array | None:
        row = sample if self.samples else index
        return None if self.style is None else _row("style", self.style, row)

    def check_count(self, pictures: int) -> None:
        styles = None if self.samples else self.style
        for name, vectors in (("domain", self.domain.asked), ("style", styles)):
            if vectors is not None and vectors.ndim == 2 and len(vectors) not in (1, pictures):
                raise UsageError(f"{len(vectors)} {name} vectors for {pictures} pictures")


def _row(name: str, vectors: Array, index: int) -> Array:
    if vectors.ndim == 1 or len(vectors) == 1:
        return vectors.reshape(-1)
    if index >= len(vectors):
        raise UsageError(f"there are more pictures than the {len(vectors)} {name} vectors")
    row: Array = vectors[index]
    return row


def parse_request(options: Options, manifest: Manifest, encode_style: EncodeStyle) -> Request:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise UsageError(f"unknown option {min(unknown)}: use {', '.join(Options.__annotations__)}")
    strength = options.get("strength", 1.0)
    if not isinstance(strength, Real) or not 0 <= strength <= MAX_STRENGTH:
        raise UsageError(f"strength must be from 0 to {MAX_STRENGTH}, not {strength!r}")
    region, select = _parse_region(options, manifest), options.get("select", "all")
    if select not in ("all", "largest") and not (isinstance(select, Integral) and select >= 1):
        raise UsageError(f"select must be all, largest or a face's number from 1, not {select!r}")
    samples = whole_number("samples", options.get("samples"), 1, MAX_SAMPLES)
    own_size = manifest.frame.size if manifest.frame else DEFAULT_MAX_SIZE
    max_size = whole_number("max_size", options.get("max_size"), *MAX_SIZES) or own_size
    return Request(
        _parse_target(options, manifest),
        _parse_style(options, manifest.style_dim, lambda x: encode_style(x, region, max_size)),
        float(strength),
        region,
        options.get("faces"),
        select,
        samples,
        max_size,
    )


def whole_number(name: str, value: int | None, least: int, most: int) -> int | None:
    if value is not None and not (isinstance(value, Integral) and least <= value <= most):
        raise UsageError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return value


def _parse_target(options: Options, manifest: Manifest) -> Domain:
    domain, text = options.get("domain"), options.get("text")
    if domain is not None and text is not None:
        raise UsageError("give a domain or a text, not both")
    if text is not None:
        from engine.edit.text import parse_text

        return parse_text(text, manifest)
    if domain is None:
        wanted = "a text" if manifest.text else ", ".join(manifest.domains) or "raw vectors"
        raise UsageError(f"give a domain: this model takes {wanted}")
    return parse_domain(domain, manifest)


def _parse_region(options: Options, manifest: Manifest) -> str:
    region = options.get("region") or ("faces" if manifest.face else "frame")
    if region not in ("faces", "frame"):
        raise UsageError(f"unknown region {region!r}: use faces or frame")
    if region == "faces" and not manifest.face:
        raise UsageError("this is not a face model: use the region frame")
    chooses_faces = options.get("faces") is not None or options.get("select", "all") != "all"
    if region == "frame" and chooses_faces:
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
    if (
        isinstance(style, Image.Image)
        or getattr(style, "ndim", 0) == 3
        or isinstance(style, Surface)
    ):
        return encode(style)
    return as_vectors("style", style, size)
