"""Turns what a user asks for, such as `smile,blond-hair`, into a domain vector."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.bundle import Manifest
from engine.errors import UsageError
from engine.pixels.protocol import Tensor
from engine.support.arrays import Array

DomainLike = str | Sequence[str] | Sequence[float] | Array

# A face counts as already in the domain asked for only when the reader is sure: those odds are
# divided by this. Otherwise a faint smile would be left as it is.
DOUBT = 20.0


@dataclass(frozen=True)
class Domain:
    asked: Array  # (domain_dim,), or one row a picture
    kept: Array  # (domain_dim,) how much of each present attribute stays


def as_vectors(name: str, value: object, size: int) -> Array:
    """One vector of `size` finite numbers, or one for each picture."""
    try:
        vectors = np.array(value, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} is not a vector of numbers") from error
    if vectors.ndim not in (1, 2) or vectors.shape[-1] != size:
        raise UsageError(f"a {name} vector has {size} numbers; this has shape {vectors.shape}")
    if not np.isfinite(vectors).all():
        raise UsageError(f"the {name} vector has a value that is not finite")
    return vectors


def parse_domain(domain: DomainLike, manifest: Manifest) -> Domain:
    if isinstance(domain, list | tuple) and all(isinstance(name, str) for name in domain):
        domain = ",".join(map(str, domain))
    if isinstance(domain, str):
        try:
            domain = [float(number) for number in domain.split(",")]
        except ValueError:
            return _parse_names(str(domain), manifest)
    asked = as_vectors("domain", domain, manifest.domain_dim)
    return Domain(asked, np.zeros(manifest.domain_dim, np.float32))


def _parse_names(text: str, manifest: Manifest) -> Domain:
    if manifest.text:
        raise UsageError("this model takes a sentence, not a domain's name: give it as text")
    if not manifest.groups:
        raise UsageError(
            f"this model's domains have no names: give {manifest.domain_dim} numbers,"
            " or export it with --domains"
        )
    weights = _parse_weights(text, manifest.domains)
    kept = []
    for group, members in manifest.groups.items():
        total = sum(weights.get(name, 0) for name in members)
        if total > 1.001:
            named = " and ".join(name for name in members if name in weights)
            raise UsageError(f"{named} share the group {group}: give weights that add up to 1")
        if total < 0.999 and not manifest.face:
            raise UsageError(f"the weights of {', '.join(members)} add up to {total:g}, not 1")
        kept += [max(0, 1 - total)] * len(members)
    asked = [weights.get(name, 0) for name in manifest.domains]
    return Domain(np.array(asked, np.float32), np.array(kept, np.float32))


def _parse_weights(text: str, domains: list[str]) -> dict[str, float]:
    known = {name.lower(): name for name in domains}
    weights = {}
    for part in text.split(","):
        word, colon, number = (piece.strip() for piece in part.partition(":"))
        if (name := known.get(word.lower())) is None:
            raise UsageError(f"unknown domain {word!r}: this model has {', '.join(domains)}")
        if name in weights:
            raise UsageError(f"the domain {name} is named twice")
        try:
            weights[name] = float(number) if colon else 1.0
        except ValueError:
            weights[name] = np.nan
        if not 0 <= weights[name] <= 1:
            raise UsageError(f"the weight of {name} must be from 0 to 1, not {number!r}")
    return weights


def group_matrix(manifest: Manifest) -> Array:
    """1 where two domains share a group."""
    groups = np.array([name for name, members in manifest.groups.items() for _ in members])
    return (groups[:, None] == groups).astype(np.float32)


def settle_present(reading: Tensor, asked: Tensor, groups: Tensor) -> Tensor:
    """The present domain as the generator is told it, from the reader's probabilities."""

    def group_total(values: Tensor) -> Tensor:
        return (values[:, None] * groups).sum(axis=2)

    doubted = reading * (asked <= 0) + reading * (asked > 0) / DOUBT
    none_of_them = (1 - group_total(reading)).clip(0, None)
    return doubted / (group_total(doubted) + none_of_them)
