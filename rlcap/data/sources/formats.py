"""Recognises caption files by their content, and chooses the reader for each."""

import re
from collections.abc import Iterator
from pathlib import Path

from rlcap.data.photos import SUFFIXES, is_photo_name
from rlcap.data.records import Record
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.delimited import check_header, is_caption_table, read_delimited
from rlcap.data.sources.flickr import is_flickr, read_flickr
from rlcap.data.sources.json_files import is_caption_json, is_json_lines, read_json
from rlcap.data.sources.parquet import is_caption_parquet, read_parquet
from rlcap.data.sources.webdataset import is_webdataset, read_webdataset
from rlcap.data.text import (
    HEAD_BYTES,
    MAX_FILE_BYTES,
    MAX_ROWS,
    check_limit,
    decode_text,
    read_text,
)
from rlcap.runtime.errors import UserError

_OTHER_FILES = {
    (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"): 'a workbook. Save its sheet as "CSV UTF-8"',
    (".zip", ".gz", ".tgz", ".7z"): "a compressed archive. Unpack it, and give what it holds",
}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MAX_PARSED_BYTES = 8 * HEAD_BYTES  # a larger JSON file is recognised by its first and last part
_PHOTO_NAME_END = f'(?:{"|".join(map(re.escape, SUFFIXES))})"'
_FIELD_NAME = re.compile(r'"([^"\\]{1,100})"\s*:')
_PHOTO_FIELD = re.compile(rf'{_PHOTO_NAME_END}|"image_?id"', re.IGNORECASE)
_CAPTION_FIELD = re.compile(
    rf'(?:"(?:captions?(?:_?\d+|_str)?|sentences?|text)"|{_PHOTO_NAME_END})\s*:[\s\[]*["{{]',
    re.IGNORECASE,
)


def read_file(file: Path, columns: Columns) -> Iterator[Record]:
    suffix = file.suffix.lower()
    for suffixes, advice in _OTHER_FILES.items():
        if suffix in suffixes:
            raise UserError(f"{file} is {advice}.")
    if is_photo_name(file.name):
        raise UserError(f"{file} is a photo. Give a caption file, or a folder that holds one.")
    if suffix == ".parquet":
        return read_parquet(file, columns)
    if suffix == ".tar":
        return read_webdataset(file, columns)
    if file.stat().st_size > _MAX_PARSED_BYTES:
        _check_large_file(file, columns)
    text = read_text(file)
    if suffix in _JSON_SUFFIXES:
        return read_json(text, file, columns)
    check_limit(file, text.count("\n"), MAX_ROWS, "lines")
    return read_flickr(text, file) if is_flickr(text) else read_delimited(text, file, columns)


def holds_captions(file: Path, columns: Columns) -> bool | None:
    """Whether a file is meant as a caption file, or None if it is too damaged to tell.

    A caption file may still have mistakes, which reading it reports.
    """
    suffix = file.suffix.lower()
    if not file.is_file():
        return None
    try:
        if suffix == ".parquet":
            return is_caption_parquet(file, columns)
        if suffix == ".tar":
            return is_webdataset(file)
        if suffix in _JSON_SUFFIXES:
            return _json_holds_captions(file, columns)
        head = _excerpt(file, 0, HEAD_BYTES)
    except UserError, OSError:
        return None
    return is_flickr(head) or is_caption_table(head, file, columns)


def _json_holds_captions(file: Path, columns: Columns) -> bool:
    size, text = file.stat().st_size, _excerpt(file, 0, _MAX_PARSED_BYTES)
    try:
        if size <= _MAX_PARSED_BYTES or is_json_lines(text, file):
            return is_caption_json(text, file, columns)
    except ValueError, RecursionError:
        pass
    text = text[:HEAD_BYTES] + _excerpt(file, max(0, size - HEAD_BYTES), HEAD_BYTES)
    return bool(_PHOTO_FIELD.search(text) and _CAPTION_FIELD.search(text))


def _excerpt(file: Path, start: int, size: int) -> str:
    """Part of a file, for recognising it. A wrong encoding is reported when the file is read."""
    with file.open("rb") as stream:
        stream.seek(start)
        text = stream.read(size).decode("utf-8-sig", "ignore")
    return text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def _check_large_file(file: Path, columns: Columns) -> None:
    """Refuses a file that has no captions without reading all of it."""
    check_limit(file, file.stat().st_size, MAX_FILE_BYTES, "bytes")
    with file.open("rb") as stream:
        head = decode_text(stream.read(HEAD_BYTES), file, final=False)
    if file.suffix.lower() not in _JSON_SUFFIXES:
        if not is_flickr(head):
            check_header(head, file, columns)
    elif not holds_captions(file, columns):
        end = _excerpt(file, file.stat().st_size - HEAD_BYTES, HEAD_BYTES)
        is_detection = '"category_id"' in end  # COCO's, whose "info" has a "description"
        if is_detection or not columns.fit(list(set(_FIELD_NAME.findall(head + end)))):
            raise UserError(
                f"{file} has no fields for photos and captions near its start or its end. Give the "
                "caption file, or name the fields with --image-column and --caption-column."
            )
