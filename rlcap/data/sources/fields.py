"""Values from JSON and Parquet, checked before they are used."""

import math
from collections.abc import Iterator
from typing import Any

from rlcap.runtime.errors import UserError


def as_text(value: object, name: str, where: str) -> str:
    """Text as it is, a number as it is written, and nothing as the empty text."""
    match value:
        case str():
            return value
        case None:
            return ""
        case float() if math.isnan(value):  # how pandas writes an empty cell
            return ""
        case int() | float() if not isinstance(value, bool):
            return str(value).removesuffix(".0")
    raise UserError(
        f"{where}: {name!r} holds a {type(value).__name__} where text belongs. Write it as text."
    )


def text_field(entry: dict[str, Any], name: str, where: str) -> str:
    return as_text(_field(entry, name, where), name, where)


def objects(entry: dict[str, Any], name: str, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects that a field lists, each after its place in the file."""
    items = _field(entry, name, where)
    if not isinstance(items, list):
        raise UserError(f"{where}: {name!r} must be a list. Put its entries in [ ].")
    for index, item in enumerate(items):
        place = f"{where}, {name}[{index}]"
        yield place, as_object(item, place)


def as_object(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{where} is not a JSON object. Write it as {{...}} with named fields.")
    return value


def _field(entry: dict[str, Any], name: str, where: str) -> object:
    if name not in entry:
        raise UserError(
            f"{where} has no {name!r}, only {', '.join(map(repr, entry)) or 'nothing'}. "
            "Add it, or check that this is the file with the captions."
        )
    return entry[name]
