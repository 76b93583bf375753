"""JSON and JSON Lines: recognises a file's structure, and reads those that are tables."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rlcap.data.photos import is_photo_name
from rlcap.data.records import Record
from rlcap.data.sources.coco import read_coco
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.fields import as_object
from rlcap.data.sources.karpathy import read_karpathy
from rlcap.data.sources.rows import read_rows
from rlcap.data.splits import split_in_path
from rlcap.data.text import MAX_JSON_VALUES, MAX_ROWS, check_limit, numbered_lines, parse_json
from rlcap.runtime.errors import UserError

_SAMPLE_ENTRIES = 100


def read_json(text: str, file: Path, columns: Columns) -> Iterator[Record]:
    check_limit(file, sum(map(text.count, ",[{")), MAX_JSON_VALUES, "JSON values")
    if is_json_lines(text, file):
        check_limit(file, text.count("\n"), MAX_ROWS, "lines")
        lines = numbered_lines(text)
        rows = ((f"{file}, line {n}", parse_json(line, file, n)) for n, line in lines)
        return _read_objects(rows, file, columns)
    match document := parse_json(text, file):
        case list():
            return _read_list(document, file, columns)
        case {"annotations": _, "images": _}:
            return read_coco(document, file)
        case {"images": [{"sentences": [{}, *_] | []}, *_]}:
            return read_karpathy(document, file)
        case dict() if document and all(map(is_photo_name, document)):
            entries = [{"image": photo, "caption": text} for photo, text in document.items()]
            return _read_list(entries, file, Columns())
        case dict() if keys := _table_keys(document, columns):
            return _read_tables(document, keys, file, columns)
    raise UserError(
        f"{file} is not in COCO's format (images and annotations) or in Karpathy's (images with "
        'sentences). Use one of them, or a list of {"image": ..., "caption": ...}.'
    )


def is_json_lines(text: str, file: Path) -> bool:
    if re.match(r"\s*\[", text):
        return False
    return file.suffix.lower() != ".json" or bool(re.match(r"\s*+[^\n]*\}[^\S\n]*\n\s*\{", text))


def is_caption_json(text: str, file: Path, columns: Columns) -> bool:
    """Whether the JSON has captions. Raises ValueError or RecursionError if it is not valid."""
    if is_json_lines(text, file):
        lines = numbered_lines(text)[:_SAMPLE_ENTRIES]
        return _is_table([json.loads(line) for _, line in lines], columns)
    match document := json.loads(text):
        case {"annotations": list(annotations), "images": _}:
            return any(isinstance(each, dict) and "caption" in each for each in annotations)
        case dict() if document and all(map(is_photo_name, document)):
            return any(map(_is_words, document.values()))
        case dict():
            return bool(_table_keys(document, columns))
    return _is_table(document, columns)


def _is_words(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_is_words, value))
    return isinstance(value, str) and any(map(str.isalpha, value))


def _is_table(value: object, columns: Columns) -> bool:
    entries = value[:_SAMPLE_ENTRIES] if isinstance(value, list) else []
    return columns.fit(list({name for each in entries if isinstance(each, dict) for name in each}))


def _table_keys(document: dict[str, Any], columns: Columns) -> list[str]:
    """The fields that hold a list of captioned photos, such as "data" in TextCaps."""
    return [key for key, value in document.items() if _is_table(value, columns)]


def _read_tables(
    document: dict[str, Any], keys: list[str], file: Path, columns: Columns
) -> Iterator[Record]:
    """One table, or several whose keys are the names of splits."""
    splits = {key: split_in_path(Path(key)) if len(keys) > 1 else None for key in keys}
    if len(keys) > 1 and None in splits.values():
        raise UserError(f"{file} has captions under {keys[0]!r} and {keys[1]!r}. Keep one list.")
    for key, split in splits.items():
        rows = ((f"{file}, {key}[{index}]", entry) for index, entry in enumerate(document[key]))
        for record in _read_objects(rows, file, columns):
            yield record._replace(split=record.split or split)


def _read_list(entries: list[Any], file: Path, columns: Columns) -> Iterator[Record]:
    rows = ((f"{file}, entry {number}", entry) for number, entry in enumerate(entries, 1))
    return _read_objects(rows, file, columns)


def _read_objects(
    rows: Iterable[tuple[str, Any]], file: Path, columns: Columns
) -> Iterator[Record]:
    entries = [(where, as_object(row, where)) for where, row in rows]
    if not entries:
        return
    header = list(dict.fromkeys(name for _, entry in entries for name in entry))
    layout = columns.layout(header, str(file))
    cells = ((where, [entry.get(name) for name in header]) for where, entry in entries)
    records = list(read_rows(cells, layout, file))
    yield from records
    # An entry that has only other fields probably misspells them, so it is reported.
    read = {record.where for record in records}
    for where, entry in entries:
        if where not in read and any(entry.values()):
            yield Record("", "", where)
