"""Reads results and references: COCO's files, their loaded values, mappings from ids, or tables."""

import codecs
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from rlcap.data.text import parse_json
from rlcap.metrics.caption_sets import CaptionSet, caption_set
from rlcap.metrics.photo_matching import ReferencePhoto, match_photos
from rlcap.runtime.errors import UserError

Source = str | PathLike[str] | Mapping[Any, Any] | Sequence[Any]

MAX_FILE_BYTES = 300_000_000
MAX_JSON_VALUES = 20_000_000  # a parsed value takes up to about 100 bytes

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".tar")
_NAMED_SOURCES = ("scenes", "flickr8k", "coco")


def read_references(
    source: Source,
    role: str,
    images: str | PathLike[str] | None = None,
    image_column: str | None = None,
    caption_columns: str | Sequence[str] = (),
) -> CaptionSet:
    """From COCO's forms or, with the same options as there, from any source of `prepare`."""
    name, value = _load(source, role)
    if isinstance(source, str | PathLike) and (
        isinstance(value, Path)
        or images
        or image_column
        or caption_columns
        or (_is_another_layout(value) and _has_json_name(Path(source)))
    ):
        from rlcap.metrics import tables  # slow to import

        named = [caption_columns] if isinstance(caption_columns, str) else caption_columns
        folder, columns = Path(images) if images else None, tables.Columns(image_column, named)
        entries, photos = tables.reference_entries(Path(source), folder, columns)
        return replace(caption_set(entries, name), photos=photos)
    return replace(caption_set(value, name), photos=_coco_photos(value))


def _load(source: Source, role: str) -> tuple[str, Any]:
    """A name for messages, and the value. For a source that is not JSON, that is its path."""
    if not isinstance(source, str | PathLike):
        return f"the {role}", source
    path = Path(source)
    if not path.exists():
        is_json = str(source) not in _NAMED_SOURCES
    elif path.is_dir() or path.suffix.lower() in _TABLE_SUFFIXES:
        is_json = False
    elif path.is_file() and not _has_json_name(path):
        with path.open("rb") as file:
            start = file.read(1024).lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16 + b"\0 \t\r\n")
        is_json = start[:1] in b"[{"
    else:
        is_json = True
    return str(source), _load_json(path) if is_json else path


def _has_json_name(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _is_another_layout(value: Any) -> bool:
    """Whether JSON is a table with other fields than COCO's, or holds one, as Karpathy's does."""
    match value:
        case [{"image_id": _, "caption": _}, *_] | {"annotations": _}:
            return False
        case [dict(), *_]:
            return True
        case dict():
            return any(isinstance(v, list) and v and isinstance(v[0], dict) for v in value.values())
    return False


def _coco_photos(value: Any) -> dict[str, ReferencePhoto]:
    images = value.get("images") if isinstance(value, Mapping) else None
    return {
        str(image.get("id")): ReferencePhoto(image["file_name"])
        for image in (images if isinstance(images, list) else [])
        if isinstance(image, dict) and isinstance(image.get("file_name"), str)
    }


def read_results(source: Source, role: str, references: CaptionSet) -> CaptionSet:
    """One caption for each image, under the references' own ids.

    A library is often captioned whole, so photos that have no references are left out. An unknown
    `image_id` is a mistake.
    """
    name, value = _load(source, role)
    if isinstance(value, Path):
        if not value.is_file():
            raise UserError(f"{value} is not a file. Give the results before the references.")
        from rlcap.metrics.tables import result_entries  # slow to import

        value = result_entries(value)
    results = caption_set(value, name, one_caption_each=True)
    by_path = isinstance(value, list | tuple) and "image_id" not in value[0]
    if repeated := [image for image, captions in results.images.items() if len(captions) > 1]:
        raise UserError(
            f"Image ids are repeated in {results.name}: {format_ids(repeated)}. "
            "Keep one caption for each image, and give the results before the references."
        )
    known = references.images.keys() | references.flagged
    if results.images.keys() <= known:
        return results
    photos = {key: references.photos.get(key) or ReferencePhoto(key) for key in sorted(known)}
    keys = match_photos(results.images, photos, name, by_path)
    unknown = [image for image in results.images if image not in keys]
    if unknown and not (by_path and keys):
        raise UserError(
            f"Unknown image ids in {results.name}: {format_ids(unknown)}. They have no captions "
            f"in {references.name}, whose ids are {format_ids(list(references.images))}. "
            "Use the references of the same split, or remove these results."
        )
    images = {key: results.images[image] for image, key in keys.items()}
    ids = {key: results.ids[image] for image, key in keys.items()}
    return replace(results, images=images, ids=ids, unmatched=unknown)


def format_ids(ids: Sequence[str]) -> str:
    """The first three ids, quoted so that escape codes do not reach the terminal."""
    shown = ", ".join(repr(image_id[:100]) for image_id in ids[:3])
    return f"{shown} and {len(ids) - 3:,} more" if len(ids) > 3 else shown


def _load_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > MAX_FILE_BYTES
            data = b"" if too_large else file.read(MAX_FILE_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    advice = "Check that it is a caption file, and keep only the split to score."
    if too_large or len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES / 1e6:,.0f} MB. {advice}")
    if len(data) > MAX_JSON_VALUES and sum(map(data.count, b",[{")) > MAX_JSON_VALUES:
        raise UserError(f"{path} is over the limit of {MAX_JSON_VALUES:,} JSON values. {advice}")
    try:
        text = data.decode(json.detect_encoding(data))  # as `json.loads` decodes bytes
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    del data
    return parse_json(text, path)
