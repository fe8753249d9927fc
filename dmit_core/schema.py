"""Builds typed dataclasses from JSON or TOML, with the standard library alone.

Recipes and bundles have to load on a stock PyTorch image, which has no validation library.
"""

from dataclasses import is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

Record = TypeVar("Record")


def build(kind: type[Record], fields: object, name: str = "the file") -> Record:
    """Raises `ValueError`, naming the field that is missing, unknown or of the wrong type."""
    hints = get_type_hints(kind)
    given = _convert(dict[str, Any], fields, name)
    if unknown := given.keys() - hints.keys():
        raise ValueError(f"{name} has an unknown field, {min(unknown)}")
    try:
        return kind(**{key: _convert(hints[key], value, key) for key, value in given.items()})
    except TypeError as error:
        raise ValueError(f"{name} is incomplete: {error}") from error


def _convert(hint: Any, value: Any, name: str) -> Any:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is UnionType:  # always `X | None`
        return None if value is None else _convert(parts[0], value, name)
    if isinstance(hint, type) and is_dataclass(hint):
        return build(hint, value, name)
    if origin is dict and isinstance(value, dict):
        return {key: _convert(parts[1], item, key) for key, item in value.items()}
    if origin in (list, tuple) and isinstance(value, list | tuple):
        return origin(_convert(parts[0], item, name) for item in value)
    if hint is Any or type(value) is hint or (origin is Literal and value in parts):
        return value
    if hint is float and type(value) is int:
        return float(value)
    allowed = f": use {', '.join(parts)}" if origin is Literal else ""
    raise ValueError(f"{name} cannot be {value!r}{allowed}")
