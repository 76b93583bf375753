"""Values from JSON and Parquet, checked before they are used."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from rlcap.data.token_lists import captions_from_lists
from rlcap.runtime.errors import UserError

# VizWiz flags spam as rejected, and its stock text for unusable photos as precanned.
FLAGS = ("is_rejected", "is_precanned")


def as_text(value: object, name: str, where: str) -> str:
    """A string or a number as text. A missing value becomes the empty string."""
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


def caption_field(entry: dict[str, Any], name: str, where: str) -> list[str]:
    return as_captions(_field(entry, name, where), where)


def as_captions(value: object, where: str) -> list[str]:
    """Reads a value that stands for one caption. A list is its tokens, unless it has sentences."""
    if not isinstance(value, list):
        return [as_text(value, "caption", where)]
    items = [as_text(item, "caption", where) for item in value]
    return captions_from_lists([items], where, one_caption_each=True)[0] or [""]


def is_flagged(entry: Mapping[str, object]) -> bool:
    return any(is_true(entry[flag]) for flag in FLAGS if flag in entry)


def is_true(value: object) -> bool:
    return str(value).strip().lower() in ("true", "1", "1.0", "yes")


def objects(entry: dict[str, Any], name: str, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the location in the file, and the object, for each item of a list field."""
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
