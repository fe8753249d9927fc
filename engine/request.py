"""The options of one call to `translate` or `stream`, checked before any picture is read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, Required, TypedDict

import numpy as np
from PIL import Image

from engine.arrays import Array, Picture, copy_picture
from engine.bundle import Manifest
from engine.domains import Domain, DomainLike, as_vectors, parse_domain
from engine.errors import InputError, UsageError, one_line
from engine.media.images import read_image

MAX_STRENGTH = 2


class Options(TypedDict, total=False):
    """docs/usage.md describes each."""

    domain: Required[DomainLike]
    style: str | Path | Image.Image | Array | Sequence[float]
    seed: int | None
    strength: float
    region: Literal["faces", "frame"] | None
    faces: Iterable[Any] | None


@dataclass(frozen=True)
class Request:
    domain: Domain
    style: Array | None  # one vector, one a picture, or None to keep each picture's own
    strength: float
    region: str
    faces: Iterable[Any] | None  # one entry a picture

    def domain_of(self, index: int) -> Array:
        return _row("domain", self.domain.asked, index)

    def style_of(self, index: int) -> Array | None:
        return None if self.style is None else _row("style", self.style, index)

    def check_count(self, pictures: int) -> None:
        for name, vectors in (("domain", self.domain.asked), ("style", self.style)):
            if vectors is not None and vectors.ndim == 2 and len(vectors) not in (1, pictures):
                raise UsageError(f"{len(vectors)} {name} vectors for {pictures} pictures")


def _row(name: str, vectors: Array, index: int) -> Array:
    if vectors.ndim == 1 or len(vectors) == 1:
        return vectors.reshape(-1)
    if index >= len(vectors):
        raise UsageError(f"there are more pictures than the {len(vectors)} {name} vectors")
    row: Array = vectors[index]
    return row


def parse_request(
    options: Options, manifest: Manifest, encode_style: Callable[[Picture, str], Array]
) -> Request:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise UsageError(f"unknown option {min(unknown)}: use {', '.join(Options.__annotations__)}")
    if options.get("domain") is None:
        raise UsageError(f"give a domain: this model has {', '.join(manifest.domains)}")
    domain = parse_domain(options["domain"], manifest)
    strength = options.get("strength", 1.0)
    if not isinstance(strength, Real) or not 0 <= strength <= MAX_STRENGTH:
        raise UsageError(f"strength must be from 0 to {MAX_STRENGTH}, not {strength!r}")
    region = options.get("region") or ("faces" if manifest.face else "frame")
    if region not in ("faces", "frame"):
        raise UsageError(f"unknown region {region!r}: use faces or frame")
    if region == "faces" and not manifest.face:
        raise UsageError("this is not a face model: use the region frame")
    if region == "frame" and options.get("faces") is not None:
        raise UsageError("faces were given, but the region is frame")
    style = _parse_style(options, manifest.style_dim, lambda image: encode_style(image, region))
    return Request(domain, style, float(strength), region, options.get("faces"))


def _parse_style(options: Options, size: int, encode: Callable[[Picture], Array]) -> Array | None:
    style, seed = options.get("style", "keep"), options.get("seed")
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise UsageError(f"seed must be a whole number, 0 or more, not {seed!r}")
    if isinstance(style, str) and style == "keep":
        return None
    if isinstance(style, str) and style == "random":
        return np.random.default_rng(seed).standard_normal(size, np.float32)
    if isinstance(style, str | Path):
        try:
            return encode(read_image(Path(style)).pixels)
        except (InputError, OSError) as error:
            raise InputError(
                f"style {style} is not keep, random or a usable picture: {one_line(error)}"
            ) from error
    if isinstance(style, Image.Image) or getattr(style, "ndim", 0) == 3:
        return encode(copy_picture(style))
    return as_vectors("style", style, size)
